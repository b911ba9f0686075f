"""Each statistical aggregate as SciPy and statsmodels compute it, from a data frame."""

import numpy as np
import statsmodels.api as sm
from scipy import stats
from statsmodels.sandbox.regression.gmm import IV2SLS
from statsmodels.stats import nonparametric, proportion

FIELDS = ["estimate", "std_error", "statistic", "p_value", "ci_low", "ci_high"]


def named(*values):
    return dict(zip(FIELDS, (None if v is None else float(v) for v in values), strict=True))


def normal(estimate, std_error, level=0.95):
    z = estimate / std_error
    interval = stats.norm.interval(level, estimate, std_error)
    return named(estimate, std_error, z, 2 * stats.norm.sf(abs(z)), *interval)


def arms(rows, *columns):
    """The treatment's complete rows, then the control's."""
    rows = rows.dropna(subset=[*columns, "arm"])
    picked = columns[0] if len(columns) == 1 else list(columns)
    return rows[rows.arm == 1][picked], rows[rows.arm == 0][picked]


def welch(rows, column, level=0.95):
    a, b = arms(rows, column)
    test = stats.ttest_ind(a, b, equal_var=False)
    std_error = np.hypot(stats.sem(a), stats.sem(b))
    return named(a.mean() - b.mean(), std_error, *test, *test.confidence_interval(level))


def proportions(rows, column):
    a, b = arms(rows, column)
    counts = (a.sum(), len(a), b.sum(), len(b))
    wald = proportion.test_proportions_2indep(*counts, method="wald")
    pooled = proportion.proportions_ztest(counts[::2], counts[1::2])
    interval = proportion.confint_proportions_2indep(*counts, method="wald")
    return named(wald.diff, np.sqrt(wald.variance), *pooled, *interval)


def ratio(rows, numerator, denominator):
    """A ratio of sums is a weighted mean of ratios, and the delta method is its sandwich error."""

    def fitted(arm):
        model = sm.WLS(arm[numerator] / arm[denominator], np.ones(len(arm)), arm[denominator])
        return model.fit(cov_type="HC1")

    a, b = map(fitted, arms(rows, numerator, denominator))
    return normal(a.params.iloc[0] - b.params.iloc[0], np.hypot(a.bse.iloc[0], b.bse.iloc[0]))


def cuped(rows, column, covariate):
    rows = rows.dropna(subset=[column, covariate, "arm"])
    slope = stats.linregress(rows[covariate], rows[column]).slope
    return welch(rows.assign(adjusted=rows[column] - slope * rows[covariate]), "adjusted")


def mismatch(rows, column, weights):
    sizes = rows[column].value_counts().sort_index().to_numpy()
    shares = np.array(weights) / sum(weights)
    test = stats.chisquare(sizes, sizes.sum() * shares)
    if len(sizes) > 2:
        return named(None, None, *test, None, None)
    interval = np.array(proportion.proportion_confint(sizes[1], sizes.sum())) - shares[1]
    share = sizes[1] / sizes.sum()
    return named(share - shares[1], proportion.std_prop(share, sizes.sum()), *test, *interval)


def mann_whitney(rows, column):
    a, b = arms(rows, column)
    chance = nonparametric.rank_compare_2indep(a, b, use_t=False)
    test = stats.mannwhitneyu(a, b, method="asymptotic")
    return named(chance.prob1, np.sqrt(chance.var_prob), *test, *chance.conf_int())


def kolmogorov_smirnov(rows, column):
    test = stats.ks_2samp(*arms(rows, column))
    return named(test.statistic, None, test.statistic, test.pvalue, None, None)


def coefficients(fit):
    columns = (fit.params, fit.bse, fit.tvalues, fit.pvalues, *np.asarray(fit.conf_int()).T)
    return [named(*values) for values in zip(*columns, strict=True)]


def whole_fit(intercept, *slopes):
    return {**slopes[0], "intercept": intercept, "coefficients": list(slopes)}


def ols(rows, column, regressors):
    rows = rows.dropna(subset=[column, *regressors])
    fit = sm.OLS(rows[column], sm.add_constant(rows[regressors])).fit(cov_type="HC1")
    return whole_fit(*coefficients(fit))


def two_stage(rows, column, regressors, instruments, controls):
    """IV2SLS has no robust errors. They are those of its residuals on its fitted regressors."""
    rows = rows.dropna(subset=[column, *regressors, *instruments, *controls])
    x, z = (sm.add_constant(rows[own + controls]).to_numpy() for own in (regressors, instruments))
    fit = IV2SLS(rows[column].to_numpy(), x, z).fit()
    errors = sm.OLS(fit.resid, fit.exog_hat).fit(cov_type="HC1").bse
    return whole_fit(*map(normal, fit.params, errors))


def weighting(rows, column):
    rows = rows.dropna(subset=[column, "arm", "score"])
    weights = 1 / rows.score.where(rows.arm == 1, 1 - rows.score)
    fit = sm.WLS(rows[column], sm.add_constant(rows.arm), weights).fit(cov_type="HC0")
    return coefficients(fit)[1]


def doubly_robust(rows, column, if_treated, if_untreated):
    rows = rows.dropna(subset=[column, "arm", "score", if_treated, if_untreated])
    y, arm, score = rows[column], rows.arm, rows.score
    treated = arm * y / score - (arm - score) / score * rows[if_treated]
    untreated = (1 - arm) * y / (1 - score) + (arm - score) / (1 - score) * rows[if_untreated]
    return normal((treated - untreated).mean(), stats.sem(treated - untreated))
