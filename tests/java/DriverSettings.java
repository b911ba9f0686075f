import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.sql.Driver;
import java.util.Properties;

/**
 * Connects as a database browser does, with a driver that is not on the class path, and prints the
 * system tables.
 *
 * <p>Arguments: the driver's jar, its class, the URL, and properties as NAME=VALUE.
 */
public class DriverSettings {
    public static void main(String[] arguments) throws Exception {
        var loader = new URLClassLoader(new URL[] {Path.of(arguments[0]).toUri().toURL()});
        var driver = (Driver) loader.loadClass(arguments[1]).getConstructor().newInstance();
        var properties = new Properties();
        for (int i = 3; i < arguments.length; i++) {
            var pair = arguments[i].split("=", 2);
            properties.setProperty(pair[0], pair[1]);
        }
        try (var connection = driver.connect(arguments[2], properties);
                var tables = connection.getMetaData().getTables("lake", "system", "%", null)) {
            while (tables.next()) {
                System.out.println(tables.getString("TABLE_NAME"));
            }
        }
    }
}
