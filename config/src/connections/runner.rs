//! Reading the command line of `npx` or `uvx`, which fetch a package and then run it.

use std::path::Path;

use super::definition::Program;

const NPX_FLAGS_WITH_VALUES: &str = "--package -p --call -c --registry --cache --prefix --loglevel \
    --userconfig --node-options --workspace -w --script-shell --before";
const UVX_FLAGS_WITH_VALUES: &str = "--from --with -w --with-editable --with-requirements --python -p \
    --index --default-index --index-url -i --extra-index-url --find-links -f --constraints -c --overrides \
    --build-constraints -b --env-file --cache-dir --directory --project --config-file --exclude-newer \
    --prerelease --resolution --index-strategy --python-preference --python-platform --refresh-package \
    --upgrade-package -P --reinstall-package --link-mode --color --keyring-provider --allow-insecure-host";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Runner {
    Npx,
    Uvx,
}

#[derive(Debug, PartialEq)]
pub struct PackageRun<'a> {
    pub runner: Runner,
    /// The runner's own arguments, but for those that name the packages or what to run.
    pub options: Vec<&'a str>,
    pub packages: Vec<&'a str>,
}

impl Program {
    /// `None` for any other command, and for one that names no package.
    pub fn package_run(&self) -> Option<PackageRun<'_>> {
        let (runner, with_values) = match Path::new(&self.command).file_name()?.to_str()? {
            "npx" => (Runner::Npx, NPX_FLAGS_WITH_VALUES),
            "uvx" => (Runner::Uvx, UVX_FLAGS_WITH_VALUES),
            _ => return None,
        };
        let (mut options, mut packages) = (Vec::new(), Vec::new());
        let mut words = self.args.iter().map(String::as_str).filter(|word| *word != "--");
        while let Some(word) = words.next() {
            if !word.starts_with('-') {
                packages.extend(packages.is_empty().then_some(word));
                break;
            }
            let (flag, joined) =
                word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
            let takes_next = joined.is_none() && with_values.split(' ').any(|known| known == flag);
            let next = if takes_next { words.next() } else { None };
            match (runner, flag) {
                (Runner::Npx, "--package" | "-p") | (Runner::Uvx, "--from") => {
                    packages.extend(joined.or(next))
                }
                (Runner::Npx, "--call" | "-c") => {}
                _ => options.extend([word].into_iter().chain(next)),
            }
        }
        (!packages.is_empty()).then_some(PackageRun { runner, options, packages })
    }
}

/// A package's name and what follows it, unless it is a path or a URL.
fn in_registry(package: &str) -> Option<(&str, &str)> {
    let end = package.char_indices().skip(1).find(|(_, c)| "@=<>~!".contains(*c));
    let (name, version) = package.split_at(end.map_or(package.len(), |(at, _)| at));
    let is_path_or_url = package.contains(':')
        || name.starts_with(['.', '/', '~'])
        || name.contains('/') && !name.starts_with('@')
        || [".whl", ".tgz", ".tar.gz"].iter().any(|ending| name.ends_with(ending));
    (!is_path_or_url).then_some((name.trim(), version))
}

impl<'a> PackageRun<'a> {
    /// The names of the registry's packages that it runs at whatever version is newest.
    pub fn unpinned(&self) -> impl Iterator<Item = &'a str> {
        self.packages
            .iter()
            .filter_map(|package| in_registry(package))
            .filter(|(_, version)| !self.is_exact(version))
            .map(|(name, _)| name)
    }

    /// The first package as it is written, and its name, if it comes from the registry.
    pub fn main_package(&self) -> Option<(&'a str, &'a str)> {
        let package = *self.packages.first()?;
        Some((package, in_registry(package)?.0))
    }

    pub fn pinned(&self, name: &str, version: &str) -> Option<String> {
        let pin = format!("{}{version}", if self.runner == Runner::Npx { "@" } else { "==" });
        let is_plain = version.chars().all(|c| c.is_ascii_alphanumeric() || ".-+!".contains(c));
        (is_plain && self.is_exact(&pin)).then(|| format!("{name}{pin}"))
    }

    fn is_exact(&self, version: &str) -> bool {
        let Some(version) = version.strip_prefix('@').or_else(|| version.strip_prefix("==")) else {
            return false;
        };
        let version = version.trim().trim_start_matches(['=', 'v']);
        let numbers = version.split('.').take_while(|part| part.starts_with(|c: char| c.is_ascii_digit()));
        // To npm, 1.2 is every 1.2.x.
        let needed = if self.runner == Runner::Npx { 3 } else { 1 };
        numbers.count() >= needed && !version.contains(['*', ' ', '|'])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn program(line: &str) -> Program {
        let mut words = line.split(' ').map(str::to_owned);
        let command = words.next().unwrap();
        Program { command, args: words.collect(), env: Default::default(), cwd: "/".into() }
    }

    #[test]
    fn the_package_is_told_from_the_runners_options_and_the_servers() {
        let npx = program("/usr/bin/npx -y --registry http://r -p a --package=b server --package c");
        let run = npx.package_run().unwrap();
        assert_eq!((run.options, run.packages), (vec!["-y", "--registry", "http://r"], vec!["a", "b"]));

        let uvx = program("uvx -p 3.12 server --token t");
        let run = uvx.package_run().unwrap();
        assert_eq!((run.options, run.packages), (vec!["-p", "3.12"], vec!["server"]));

        assert_eq!((program("npx --version").package_run(), program("node a").package_run()), (None, None));
    }

    #[test]
    fn only_one_exact_version_is_a_pin() {
        for (line, expected) in [
            ("npx -y @scope/a", Some("@scope/a")),
            ("npx a@latest", Some("a")),
            ("npx a@^1.2.3", Some("a")),
            ("npx a@1.2", Some("a")),
            ("npx a@1.2.x", Some("a")),
            ("npx @scope/a@1.2.3-rc.1", None),
            ("npx ./a", None),
            ("uvx a>=1", Some("a")),
            ("uvx a==1.*", Some("a")),
            ("uvx --from a[cli]==1.2 b", None),
            ("uvx a@1.2", None),
            ("uvx --from git+https://token@host/a b", None),
        ] {
            assert_eq!(program(line).package_run().unwrap().unpinned().next(), expected, "{line}");
        }
    }
}
