import java.sql.DriverManager;
import java.sql.SQLException;

/**
 * Connects to the URL that it is given, and then tries a write for each line of its input. It prints
 * one line when it has connected, and one for each outcome.
 */
public class LostSession {
    public static void main(String[] arguments) throws Exception {
        var statement = DriverManager.getConnection(arguments[0]).createStatement();
        statement.execute("CREATE TEMPORARY TABLE t (id bigint)");
        System.out.println("connected");
        while (System.in.read() == '\n') {
            try {
                statement.execute("CREATE TABLE t (id bigint)");
                System.out.println("written");
            } catch (SQLException failure) {
                System.out.println(failure.getMessage().replace('\n', ' '));
            }
        }
        System.exit(0);
    }
}
