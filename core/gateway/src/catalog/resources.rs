//! Which connector a URI belongs to, where all are combined. URIs are listed as their servers
//! wrote them, because results link to them; only one that an earlier connector also has is
//! listed in the explicit form `switchboard://<connector>/<uri>`, which always works.

use std::collections::HashSet;

use bytes::Bytes;
use switchboard_model::{
    catalog::{Catalog, List},
    policy::Policy,
};
use wildmatch::WildMatchPattern;

use super::View;

const EXPLICIT: &str = "switchboard://";

fn explicit_uri(connector: &str, uri: &str) -> String {
    format!("{EXPLICIT}{connector}/{uri}")
}

fn unrestricted(view: &View) -> impl Iterator<Item = &Catalog> + Clone {
    let all = view.claimants.iter().map(|catalog| &**catalog);
    all.filter(|catalog| Policy::is_unrestricted(&view.agent, &catalog.connector))
}

/// The entries of the resource or template list.
pub fn listed_resources(view: &View, list: List) -> Vec<Bytes> {
    let mut taken = HashSet::new();
    let live: HashSet<&str> = view.catalogs.iter().map(|catalog| catalog.connector.as_str()).collect();
    let items =
        unrestricted(view).flat_map(|catalog| catalog.items(list).iter().map(move |item| (catalog, item)));
    let listed = items.filter_map(|(catalog, item)| {
        let definition = match taken.insert(&item.key) && !item.key.starts_with(EXPLICIT) {
            true => item.definition.to_bytes(),
            false => item
                .definition
                .clone()
                .with(list.key(), explicit_uri(&catalog.connector, &item.key))
                .to_bytes(),
        };
        live.contains(catalog.connector.as_str()).then_some(definition)
    });
    listed.collect()
}

/// The connector for a URI or a URI template, and what that connector calls it.
pub fn route_resource(view: &View, uri: &str) -> Option<(String, String)> {
    if let Some(explicit) = uri.strip_prefix(EXPLICIT) {
        return explicit.split_once('/').map(|(connector, uri)| (connector.to_owned(), uri.to_owned()));
    }
    // Restricted connectors come last, so that the caller learns why it is refused.
    let all = view.claimants.iter().map(|catalog| &**catalog);
    let owner = owner(unrestricted(view), uri).or_else(|| owner(all, uri))?;
    Some((owner.connector.clone(), uri.to_owned()))
}

fn owner<'a>(catalogs: impl Iterator<Item = &'a Catalog> + Clone, uri: &str) -> Option<&'a Catalog> {
    let catalogs = catalogs.filter(|catalog| catalog.description.has("resources", None));
    let keys = |catalog: &'a Catalog| {
        catalog.items(List::Resources).iter().chain(catalog.items(List::Templates)).map(|item| &item.key)
    };
    let scheme = |uri: &str| uri.split_once(':').map(|(scheme, _)| scheme.to_owned());
    // A guess is made only when there is one candidate: a URI may itself be private.
    let only = |test: &dyn Fn(&'a Catalog) -> bool| {
        let mut candidates = catalogs.clone().filter(|catalog| test(catalog));
        candidates.next().filter(|_| candidates.next().is_none())
    };
    (catalogs.clone().find(|catalog| keys(catalog).any(|key| key == uri)))
        .or_else(|| {
            catalogs
                .clone()
                .find(|catalog| catalog.items(List::Templates).iter().any(|item| fits(&item.key, uri)))
        })
        .or_else(|| only(&|catalog| keys(catalog).any(|key| scheme(key) == scheme(uri))))
        .or_else(|| only(&|_| true))
}

/// Whether the URI has the template's literal parts, with anything for each `{expression}`.
fn fits(template: &str, uri: &str) -> bool {
    let literals: Vec<&str> = template.split(['{', '}']).step_by(2).collect();
    WildMatchPattern::<'\0', '\u{ffff}'>::new(&literals.join("\0")).matches(uri)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_fits_by_its_literal_parts() {
        assert!(fits("t://item/{id}/data{?q}", "t://item/7/data?q=1"));
        assert!(fits("file:///{+path}", "file:///a/b"));
        assert!(!fits("t://item/{id}/data", "t://item/7/other"));
        assert!(!fits("t://*/{id}", "t://x/7"));
    }
}
