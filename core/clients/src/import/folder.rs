//! Whether a server depends on the folder that it is started in, or on its client's roots.

use std::path::Path;

use super::{
    server::Server,
    text::{Text, WORKSPACE},
};

/// Commands that act on the project around them.
const PROJECT_RUNNERS: [&str; 21] = [
    "php artisan",
    "npm exec",
    "pnpm exec",
    "deno task",
    "pipenv run",
    "pdm run",
    "pixi run",
    "composer exec",
    "dotnet tool",
    "npm run",
    "npm start",
    "pnpm run",
    "yarn run",
    "bun run",
    "uv run",
    "poetry run",
    "cargo run",
    "go run",
    "bundle exec",
    "docker compose",
    "dotnet run",
];
/// Flags with which a runner or a server is told its folder.
const FOLDER_FLAGS: [&str; 7] =
    ["--directory", "--project", "--prefix", "--manifest-path", "--repository", "--workspace", "-r"];
/// Servers that work on the folder that they start in, unless they are told another.
const PROJECT_SERVERS: [&str; 9] = [
    "mcp-server-git",
    "mcp_server_git",
    "git-mcp-server",
    "serena",
    "next-devtools-mcp",
    "task-master-ai",
    "nx-mcp",
    "shadcn",
    "claude-context-mcp",
];
/// Servers that are known not to look at their folder, and programs that hide it from a server.
const FOLDERLESS: &str = "server-github github-mcp-server server-gitlab server-slack server-postgres server-memory \
                          server-everything server-brave-search server-google-maps mcp-server-fetch \
                          mcp_server_fetch mcp-server-time mcp_server_time context7-mcp mcp-remote docker podman";
/// Parts of the names of servers that keep a page, a shell or a train of thought for their client.
const STATEFUL: [&str; 14] = [
    "playwright",
    "puppeteer",
    "devtools",
    "browser",
    "selenium",
    "stagehand",
    "chrome",
    "firefox",
    "sequential",
    "desktop-commander",
    "terminal",
    "jupyter",
    "debugger",
    "serena",
];
const FILE_ENDINGS: [&str; 16] = [
    ".php", ".rb", ".js", ".mjs", ".cjs", ".ts", ".py", ".sh", ".jar", ".db", ".sqlite", ".json", ".yaml",
    ".yml", ".toml", ".env",
];

/// Whether one of its words names this package.
pub fn runs(server: &Server, package: &str) -> bool {
    let is_it = |word: &String| {
        let word =
            word.rsplit_once('@').filter(|(name, _)| !name.is_empty()).map_or(&word[..], |(name, _)| name);
        let word = word.split_once("==").map_or(word, |(name, _)| name);
        word == package || word.ends_with(&format!("/{package}"))
    };
    server.words().iter().any(is_it)
}

/// The reference file server prefers a client's roots to the folders in its arguments.
pub fn is_file_server(server: &Server) -> bool {
    server.words().iter().any(|word| word.contains("server-filesystem") || word.contains("mcp-filesystem"))
}

/// Whether it may be told of a folder other than its workspace. `folder` is one that it has run in.
pub fn names_folders(server: &Server, folder: &Path) -> bool {
    let is_folder = |word: &str| {
        let is_file = FILE_ENDINGS.iter().any(|ending| word.ends_with(ending)) || Path::new(word).is_file();
        let is_path = is_absolute(word) || word.starts_with('.') || folder.join(word).is_dir();
        is_path && !is_file && !word.contains("://") && !["", ".", "./", WORKSPACE].contains(&word)
    };
    let has_folder = |text: String| text.split([' ', '=', ',']).any(is_folder);
    let is_about_folders = |name: &str| ["DIR", "PATH", "ROOT", "FOLDER"].iter().any(|it| name.contains(it));
    // A variable's value is not known here, so in `env` its name decides.
    let is_known = |value: &Text| !value.preview().starts_with('$') || value.preview().contains('/');
    let in_env = server.env.iter().filter(|(name, value)| is_about_folders(name) || is_known(value));
    server.args.iter().chain(in_env.map(|(_, value)| value)).map(Text::preview).any(has_folder)
}

/// Whether two windows would get in each other's way.
pub fn keeps_state(server: &Server, name: &str) -> bool {
    let is_local = |url: &Text| ["//localhost", "//127."].iter().any(|host| url.preview().contains(host));
    let mut names = server.packages().into_iter().chain([name.to_lowercase()]);
    server.url.as_ref().is_none_or(is_local)
        && names.any(|name| STATEFUL.iter().any(|part| name.contains(part)))
}

/// Whether there is good reason to think that it works the same in every folder.
pub fn is_folderless(server: &Server) -> bool {
    server.names_a_service() || FOLDERLESS.split_whitespace().any(|package| runs(server, package))
}

/// What ties it to its working directory, if anything shows. `folder` is one that it has run in.
pub fn dependence(server: &Server, folder: &Path) -> Option<String> {
    let words = server.words();
    if let [shell, flag, line, ..] = &words[..]
        && ["sh", "bash", "zsh"].contains(&shell.rsplit('/').next()?)
        && flag.starts_with('-')
        && flag.ends_with('c')
    {
        let mut inner = shlex::split(line)?;
        return match inner.get(..2) {
            Some([cd, to]) if cd == "cd" => {
                (!is_absolute(to)).then(|| "it changes to a relative folder".into())
            }
            _ => {
                let mut inner = inner.drain(..).skip_while(|word| word == "exec").map(Text::plain);
                let (command, env) = (inner.next(), server.env.clone());
                dependence(&Server { command, args: inner.collect(), env, ..Server::default() }, folder)
            }
        };
    }
    let (command, args) = words.split_first()?;
    if command.contains('/') && !is_absolute(command) {
        return Some("its command is a relative path".into());
    }
    let names_a_folder = |flags: &[&str]| {
        let pairs = args.windows(2).map(|pair| (&pair[0][..], &pair[1][..]));
        pairs
            .chain(args.iter().filter_map(|arg| arg.split_once('=')))
            .any(|(flag, at)| flags.contains(&flag) && is_absolute(at))
    };
    // Only this one changes the working directory.
    let (is_told, moves) = (names_a_folder(&FOLDER_FLAGS), names_a_folder(&["--directory"]));
    // The value is never quoted: it may be a secret.
    let is_relative =
        |word: &str| is_relative_path(word, folder) || word.contains("$PWD") || word.contains("$(pwd)");
    if let Some(index) = args.iter().position(|arg| is_relative(arg)).filter(|_| !moves) {
        return Some(format!("its argument {} is a relative path", index + 1));
    }
    let in_env = |(_, value): &(&String, &Text)| is_relative(&value.preview());
    if let Some((name, _)) = server.env.iter().find(in_env) {
        return Some(format!("{name} is a relative path"));
    }
    let runner = format!("{} {}", command.rsplit('/').next()?, args.first().map_or("", String::as_str));
    let works_here =
        PROJECT_RUNNERS.contains(&&runner[..]) || PROJECT_SERVERS.iter().any(|name| runs(server, name));
    let mut own_args = words.iter().skip_while(|word| !word.contains("server-filesystem")).skip(1);
    let has_no_folder = is_file_server(server) && own_args.all(|word| word.starts_with('-'));
    (works_here && !is_told || has_no_folder).then(|| "it works on the client's current project".into())
}

fn is_absolute(word: &str) -> bool {
    let after_drive = word.strip_prefix(|c: char| c.is_ascii_alphabetic()).and_then(|rest| rest.get(..2));
    word.starts_with(['/', '~', '$', '\\']) || matches!(after_drive, Some(":\\" | ":/"))
}

fn is_relative_path(word: &str, folder: &Path) -> bool {
    let word = word.split_once('=').filter(|_| !word.contains("://")).map_or(word, |(_, value)| value);
    let word = word.strip_prefix("sqlite:///").unwrap_or(word);
    if word.is_empty() || is_absolute(word) || word.starts_with(['-', '@']) || word.contains("://") {
        return false;
    }
    let first = word.split(['/', ':']).next().unwrap_or_default();
    matches!(first, "." | "..")
        || FILE_ENDINGS.iter().any(|ending| word.ends_with(ending)) && !word.contains([' ', ':'])
        || word.contains('/') && folder.join(word).exists()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn depends(line: &str) -> bool {
        let mut words = shlex::split(line).unwrap().into_iter().map(Text::plain);
        let server = Server { command: words.next(), args: words.collect(), ..Server::default() };
        dependence(&server, Path::new("/nowhere")).is_some()
    }

    #[test]
    fn relative_paths_and_project_tools_depend_on_their_folder() {
        for line in [
            "./server",
            "node dist/index.js",
            "npx -y @modelcontextprotocol/server-filesystem",
            "npx -y @modelcontextprotocol/server-filesystem .",
            "uvx mcp-server-git==1.0",
            "uvx mcp-server-git --repository .",
            "uvx db --path=../app",
            "uvx db sqlite:///app.db",
            "docker run -v .:/src image",
            "npm run mcp",
            "bash -c 'cd backend && npm run mcp'",
            "bash -lc 'uvx mcp-server-git --repository .'",
            "uv run --project /opt/srv srv --db ./app.db",
        ] {
            assert!(depends(line), "{line}");
        }
    }

    #[test]
    fn packages_images_and_absolute_paths_do_not() {
        for line in [
            "node /opt/index.js",
            "sh -c 'cd /opt/srv && npm run mcp'",
            "npx -y @modelcontextprotocol/server-filesystem /home/u/docs",
            "uvx mcp-server-git --repository /src",
            "uv --directory /opt/weather run weather.py",
            "docker run -i --rm ghcr.io/github/github-mcp-server",
            "npx mcp-remote https://a.example/openapi.json",
        ] {
            assert!(!depends(line), "{line}");
        }
    }
}
