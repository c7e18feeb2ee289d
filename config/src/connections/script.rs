//! Finds the argument that is an inline script, whose `${...}` may be its own variables.

const SHELLS: [&str; 8] = ["sh", "ash", "bash", "zsh", "dash", "ksh", "fish", "${SHELL}"];
const INTERPRETERS: [&str; 11] =
    ["node", "nodejs", "bun", "deno", "tsx", "ts-node", "python", "ruby", "perl", "php", "pwsh"];
/// Their options that take the next argument.
const TAKE_A_VALUE: [&str; 9] =
    ["-r", "-I", "-W", "-X", "--require", "--import", "--input-type", "--env-file", "--rcfile"];

/// The script's index in `words`, which begin with the command. The shell may come later, as after `docker run`.
pub(crate) fn position(words: &[&str]) -> Option<usize> {
    (0..words.len()).find_map(|at| Some(at + 1 + position_in_args(words[at], &words[at + 1..])?))
}

fn position_in_args(program: &str, args: &[&str]) -> Option<usize> {
    let program = program.rsplit('/').next()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let is_shell = SHELLS.contains(&program);
    if !is_shell && !INTERPRETERS.contains(&program) {
        return None;
    }
    let (mut args, mut has_script_flag) = (args.iter().copied().enumerate(), false);
    while let Some((at, arg)) = args.next() {
        let letters = arg.strip_prefix('-').filter(|it| it.bytes().all(|byte| byte.is_ascii_alphabetic()));
        let letters = letters.unwrap_or_default();
        has_script_flag |= match (program, arg) {
            (_, "--eval" | "--print" | "--command" | "-Command")
            | ("deno", "eval")
            | ("php", "-r")
            | ("node", "-p") => true,
            _ if is_shell => letters.contains('c'),
            _ => letters.ends_with(['c', 'e']),
        };
        if arg.starts_with("--eval=") {
            return Some(at);
        } else if is_shell && letters.ends_with(['o', 'O']) || !has_script_flag && TAKE_A_VALUE.contains(&arg)
        {
            args.next();
        } else if !arg.starts_with('-') && arg != "eval" {
            // Without the option this is a file, and what follows is that file's.
            return has_script_flag.then_some(at);
        }
    }
    None
}
