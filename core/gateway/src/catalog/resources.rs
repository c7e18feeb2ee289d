//! Which connector a URI belongs to, where all are combined. URIs are listed as their servers
//! wrote them, because results link to them; only one that an earlier connector also has is
//! listed in the explicit form `switchboard://<connector>/<uri>`, which always works.

use std::collections::HashSet;

use bytes::Bytes;
use wildmatch::WildMatchPattern;

use super::{List, Offer, View};
use crate::policy::Policy;

const EXPLICIT: &str = "switchboard://";

fn explicit_uri(connector: &str, uri: &str) -> String {
    format!("{EXPLICIT}{connector}/{uri}")
}

fn unrestricted(view: &View) -> impl Iterator<Item = &Offer> + Clone {
    let all = view.claimants.iter().map(|offer| &**offer);
    all.filter(|offer| Policy::is_unrestricted(&view.agent, &offer.connector))
}

/// The entries of the resource or template list.
pub(crate) fn listed_resources(view: &View, list: List) -> Vec<Bytes> {
    let mut taken = HashSet::new();
    let live: HashSet<&str> = view.offers.iter().map(|offer| offer.connector.as_str()).collect();
    let items = unrestricted(view).flat_map(|offer| offer.items(list).iter().map(move |item| (offer, item)));
    let listed = items.filter_map(|(offer, item)| {
        let definition = match taken.insert(&item.key) && !item.key.starts_with(EXPLICIT) {
            true => item.definition.to_bytes(),
            false => {
                item.definition.clone().with(list.key(), explicit_uri(&offer.connector, &item.key)).to_bytes()
            }
        };
        live.contains(offer.connector.as_str()).then_some(definition)
    });
    listed.collect()
}

/// The connector for a URI or a URI template, and what that connector calls it.
pub(crate) fn route_resource(view: &View, uri: &str) -> Option<(String, String)> {
    if let Some(explicit) = uri.strip_prefix(EXPLICIT) {
        return explicit.split_once('/').map(|(connector, uri)| (connector.to_owned(), uri.to_owned()));
    }
    // Restricted connectors come last, so that the caller learns why it is refused.
    let all = view.claimants.iter().map(|offer| &**offer);
    let owner = owner(unrestricted(view), uri).or_else(|| owner(all, uri))?;
    Some((owner.connector.clone(), uri.to_owned()))
}

fn owner<'a>(offers: impl Iterator<Item = &'a Offer> + Clone, uri: &str) -> Option<&'a Offer> {
    let offers = offers.filter(|offer| offer.description.has("resources", None));
    let keys = |offer: &'a Offer| {
        offer.items(List::Resources).iter().chain(offer.items(List::Templates)).map(|item| &item.key)
    };
    let scheme = |uri: &str| uri.split_once(':').map(|(scheme, _)| scheme.to_owned());
    // A guess is made only when there is one candidate: a URI may itself be private.
    let only = |test: &dyn Fn(&'a Offer) -> bool| {
        let mut candidates = offers.clone().filter(|offer| test(offer));
        candidates.next().filter(|_| candidates.next().is_none())
    };
    (offers.clone().find(|offer| keys(offer).any(|key| key == uri)))
        .or_else(|| {
            offers.clone().find(|offer| offer.items(List::Templates).iter().any(|item| fits(&item.key, uri)))
        })
        .or_else(|| only(&|offer| keys(offer).any(|key| scheme(key) == scheme(uri))))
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
