//! Every file in `tests/cases`, in one process and on a cluster, under every join strategy.

use linn_tests::{Setup, run_cases};

use crate::LINN;

macro_rules! setups {
    ($($name:ident: $executors:literal executors, $strategy:literal;)*) => {$(
        #[test]
        fn $name() {
            run_cases(LINN, Setup { executors: $executors, strategy: $strategy });
        }
    )*};
}

setups! {
    one_process_auto: 0 executors, "auto";
    one_process_broadcast: 0 executors, "broadcast";
    one_process_repartition: 0 executors, "repartition";
    one_process_colocated: 0 executors, "colocated";
    cluster_auto: 3 executors, "auto";
    cluster_broadcast: 3 executors, "broadcast";
    cluster_repartition: 3 executors, "repartition";
    cluster_colocated: 3 executors, "colocated";
}
