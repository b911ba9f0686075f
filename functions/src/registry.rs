//! The functions that SQL can name. Every process has the same ones, so a name is enough on the wire.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::execution::config::SessionConfig;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{FunctionRegistry, SessionStateDefaults, TaskContext};
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};

use crate::{aggregates, bitmaps, scalars, statistics};

/// DataFusion's functions, with linn's added or in their place.
#[derive(Debug)]
pub struct Registry {
    context: Arc<TaskContext>,
    planners: Vec<Arc<dyn ExprPlanner>>,
}

pub fn registry() -> &'static Registry {
    static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::new);
    &REGISTRY
}

/// Indexes functions by name and alias. A later one replaces an earlier one.
macro_rules! by_name {
    ($functions:expr) => {{
        let mut named = HashMap::new();
        for function in $functions {
            for name in function.aliases().iter().map(String::as_str).chain([function.name()]) {
                named.insert(name.to_owned(), Arc::clone(&function));
            }
        }
        named
    }};
}

impl Registry {
    fn new() -> Self {
        let own_scalars = scalars::all().into_iter().chain(statistics::scalars()).chain(bitmaps::scalars());
        let own_aggregates =
            aggregates::all().into_iter().chain(statistics::aggregates()).chain(bitmaps::aggregates());
        let context = TaskContext::new(
            None,
            "linn".to_owned(),
            SessionConfig::new(),
            by_name!(SessionStateDefaults::default_scalar_functions().into_iter().chain(own_scalars)),
            by_name!(SessionStateDefaults::default_higher_order_functions()),
            by_name!(SessionStateDefaults::default_aggregate_functions().into_iter().chain(own_aggregates)),
            by_name!(SessionStateDefaults::default_window_functions()),
            Arc::new(RuntimeEnv::default()),
        );
        Self { context: Arc::new(context), planners: SessionStateDefaults::default_expr_planners() }
    }

    /// A context that knows these functions. Its memory pool has no limit, so no operator runs in it.
    pub fn task_context(&self) -> &Arc<TaskContext> {
        &self.context
    }

    /// The options that functions are called with.
    pub fn config(&self) -> &Arc<ConfigOptions> {
        self.context.session_config().options()
    }
}

impl FunctionRegistry for Registry {
    fn udfs(&self) -> HashSet<String> {
        self.context.udfs()
    }

    fn higher_order_function_names(&self) -> HashSet<String> {
        self.context.higher_order_function_names()
    }

    fn udafs(&self) -> HashSet<String> {
        self.context.udafs()
    }

    fn udwfs(&self) -> HashSet<String> {
        self.context.udwfs()
    }

    fn udf(&self, name: &str) -> Result<Arc<ScalarUDF>> {
        self.context.udf(name)
    }

    fn higher_order_function(&self, name: &str) -> Result<Arc<HigherOrderUDF>> {
        self.context.higher_order_function(name)
    }

    fn udaf(&self, name: &str) -> Result<Arc<AggregateUDF>> {
        self.context.udaf(name)
    }

    fn udwf(&self, name: &str) -> Result<Arc<WindowUDF>> {
        self.context.udwf(name)
    }

    fn expr_planners(&self) -> Vec<Arc<dyn ExprPlanner>> {
        self.planners.clone()
    }
}
