//! Finds the name that a user probably meant.

/// The candidate closest to `name`, ignoring case, if any is close enough to be a slip.
pub fn nearest<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let name = name.to_lowercase();
    let similarity = |candidate: &str| {
        // One slip changes much of a short name, but is still the likeliest cause.
        let is_one_slip = name.chars().count() >= 3 && strsim::osa_distance(&name, candidate) <= 1;
        f64::from(is_one_slip) + strsim::jaro_winkler(&name, candidate)
    };
    candidates
        .into_iter()
        .map(|candidate| (similarity(&candidate.as_ref().to_lowercase()), candidate))
        .filter(|(similarity, _)| *similarity >= 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0).then_with(|| b.1.as_ref().cmp(a.1.as_ref())))
        .map(|(_, candidate)| candidate)
}

/// The end of a message about an unknown name: ``; did you mean `x`?``, or nothing.
pub fn did_you_mean<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> String {
    nearest(name, candidates).map(|near| format!("; did you mean `{}`?", near.as_ref())).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offers_a_near_name_but_not_a_far_one() {
        assert_eq!(nearest("LineItme", ["orders", "lineitem", "nation"]), Some("lineitem"));
        assert_eq!(nearest("epm", ["dept", "emp"]), Some("emp"));
        assert_eq!(did_you_mean("zebra", ["orders", "lineitem"]), "");
    }
}
