//! Prometheus's text format, in which the core and the edge each write their part of `/metrics`.

use std::fmt::Display;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Clone, Copy)]
pub enum Kind {
    Counter,
    Gauge,
}

#[derive(Default)]
pub struct Exposition {
    pub text: String,
}

pub struct Family<'a> {
    text: &'a mut String,
    name: String,
}

impl Exposition {
    /// Begins the metric `switchboard_<name>`.
    pub fn family(&mut self, name: &str, kind: Kind, help: &str) -> Family<'_> {
        let (name, kind) = (format!("switchboard_{name}"), ["counter", "gauge"][kind as usize]);
        self.text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        Family { text: &mut self.text, name }
    }
}

impl Family<'_> {
    pub fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        let escape = |text: &str| text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        let labels: Vec<_> =
            labels.iter().map(|(name, text)| format!(r#"{name}="{}""#, escape(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        *self.text += &format!("{}{labels} {value}\n", self.name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_start_another_sample() {
        let mut page = Exposition::default();
        page.family("x", Kind::Gauge, "X.").sample(&[("a", "\"} 1\nb\\"), ("c", "d")], 2);
        assert_eq!(page.text.lines().nth(2), Some(r#"switchboard_x{a="\"} 1\nb\\",c="d"} 2"#));
    }
}
