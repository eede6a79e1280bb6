//! Matches a node against a selector: Kubernetes' `MatchNodeSelectorTerms`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm};

use super::fields::list;

/// Whether any of the selector's terms matches a node with this name and these labels.
pub(crate) fn selects(
    selector: &NodeSelector,
    name: &str,
    labels: &BTreeMap<String, String>,
) -> bool {
    selector.node_selector_terms.iter().any(|term| term_selects(term, name, labels))
}

/// An empty term matches no node.
fn term_selects(term: &NodeSelectorTerm, name: &str, labels: &BTreeMap<String, String>) -> bool {
    let expressions = list(&term.match_expressions);
    let fields = list(&term.match_fields);
    !(expressions.is_empty() && fields.is_empty())
        && expressions.iter().all(|rule| holds(rule, labels.get(&rule.key).map(String::as_str)))
        && fields.iter().all(|rule| holds(rule, (rule.key == "metadata.name").then_some(name)))
}

fn holds(rule: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = list(&rule.values);
    let is_listed = value.is_some_and(|value| values.iter().any(|listed| listed == value));
    let numbers = || Some((value?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
    match rule.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_selects_by_labels_and_name() {
        let labels = [("zone".into(), "a".into()), ("rack".into(), "7".into())].into();
        for (term, expected) in [
            ("{}", false),
            ("matchExpressions: [{key: zone, operator: In, values: [b, a]}]", true),
            ("matchExpressions: [{key: zone, operator: NotIn, values: [a]}]", false),
            ("matchExpressions: [{key: gone, operator: NotIn, values: [a]}]", true),
            (
                "matchExpressions: [{key: zone, operator: Exists}, {key: x, operator: Exists}]",
                false,
            ),
            ("matchExpressions: [{key: gone, operator: DoesNotExist}]", true),
            ("matchExpressions: [{key: rack, operator: Lt, values: ['10']}]", true),
            ("matchExpressions: [{key: zone, operator: Gt, values: ['1']}]", false),
            ("matchFields: [{key: metadata.name, operator: In, values: [here]}]", true),
            ("matchFields: [{key: metadata.name, operator: In, values: [there]}]", false),
        ] {
            assert_eq!(
                term_selects(&serde_saphyr::from_str(term).unwrap(), "here", &labels),
                expected,
                "{term}"
            );
        }
    }
}
