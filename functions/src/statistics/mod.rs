//! The tests of an experiment as aggregates, and the sums that plan one. `docs/statistics.md` is their manual.
//!
//! All states merge, so each executor reduces its own rows. The tests of means keep [`moments`], the
//! regressions keep [`products`], and those that need an order keep a [`tally`] of the values.

mod bootstrap;
mod distributions;
mod groups;
mod inference;
mod kolmogorov;
mod lists;
mod means;
mod mismatch;
mod moments;
mod power;
mod products;
mod propensity;
mod ranks;
mod regression;
mod tally;
mod wide;

use std::sync::Arc;

use datafusion::logical_expr::AggregateUDF;
pub(crate) use power::{is_named as is_scalar, scalars};

use crate::declared::Kind::{self, Integer, Label, Number, Numbers};
use crate::declared::{Parameters, aggregate, grouped};
use bootstrap::Bootstrap;
use groups::two_samples;
use inference::{Confidence, Inference};
use regression::Regression;

const VALUE: (&str, Kind) = ("value", Number);
const GROUP: (&str, Kind) = ("group", Label);
const CONFIDENCE: (&str, Kind) = ("confidence", Number);
const TREATED: (&str, Kind) = ("treated", Number);
const SCORE: (&str, Kind) = ("score", Number);

pub(crate) fn aggregates() -> Vec<Arc<AggregateUDF>> {
    let test = |name, required: &[_], optional: &[_], start| {
        aggregate(Parameters::new(name, required, optional), Inference::data_type(), start)
    };
    let regression = |name, required: &[_], optional: &[_], start| {
        aggregate(Parameters::new(name, required, optional), regression::data_type(), start)
    };
    vec![
        test("welch_ttest", &[VALUE, GROUP], &[CONFIDENCE], |call| {
            grouped(call, two_samples(call, means::welch)?)
        }),
        test("proportions_ztest", &[("success", Number), GROUP], &[CONFIDENCE], |call| {
            grouped(call, two_samples(call, means::proportions)?)
        }),
        test(
            "ratio_ztest",
            &[("numerator", Number), ("denominator", Number), GROUP],
            &[CONFIDENCE],
            |call| grouped(call, two_samples(call, means::ratios)?),
        ),
        test("cuped_ttest", &[VALUE, ("covariate", Number), GROUP], &[CONFIDENCE], |call| {
            grouped(call, two_samples(call, means::cuped)?)
        }),
        test("srm_test", &[GROUP], &[("weights", Numbers), CONFIDENCE], |call| {
            grouped(call, mismatch::Mismatch(Confidence::of(call)?))
        }),
        test("mann_whitney_test", &[VALUE, GROUP], &[CONFIDENCE], |call| {
            grouped(call, two_samples(call, ranks::mann_whitney)?)
        }),
        test("ks_test", &[VALUE, GROUP], &[], |call| {
            grouped(call, two_samples(call, ranks::kolmogorov_smirnov)?)
        }),
        test(
            "quantile_test",
            &[VALUE, GROUP, ("quantile", Number)],
            &[("seed", Integer), ("resamples", Integer), CONFIDENCE],
            |call| {
                let bootstrap = Bootstrap::of(call)?;
                grouped(call, two_samples(call, move |samples, level| bootstrap.compare(samples, level))?)
            },
        ),
        test("ipw_effect", &[VALUE, TREATED, SCORE], &[CONFIDENCE], |call| {
            grouped(call, propensity::Weighting(Confidence::of(call)?))
        }),
        test(
            "doubly_robust_effect",
            &[VALUE, TREATED, SCORE, ("if_treated", Number), ("if_untreated", Number)],
            &[CONFIDENCE],
            |call| grouped(call, propensity::DoublyRobust(Confidence::of(call)?)),
        ),
        regression("ols", &[VALUE, ("regressors", Numbers)], &[CONFIDENCE], |call| {
            grouped(call, Regression { is_instrumented: false, level: Confidence::of(call)? })
        }),
        regression(
            "two_stage_ls",
            &[VALUE, ("regressors", Numbers), ("instruments", Numbers)],
            &[("controls", Numbers), CONFIDENCE],
            |call| grouped(call, Regression { is_instrumented: true, level: Confidence::of(call)? }),
        ),
    ]
}
