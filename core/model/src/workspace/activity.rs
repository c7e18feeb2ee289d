//! Whether a session is in a turn, as its client's hooks report it.

use std::time::{Duration, Instant};

use switchboard_proto::v1::{HookEvent, session_info::State};

/// No hook reports a turn that its user has interrupted, so this much silence ends one.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Default)]
pub struct Activity {
    reported: State,
    heard: Option<Instant>,
    /// A wake arrives as a prompt too, and must not pass for the user's.
    expects_wake: bool,
    /// The turns that agents have started since the user's last prompt.
    pub wakes: u32,
}

impl Activity {
    pub fn state(&self, now: Instant) -> State {
        let is_silent = self.heard.is_some_and(|heard| now - heard >= LONGEST_SILENCE);
        if self.reported == State::Working && is_silent { State::Idle } else { self.reported }
    }

    pub(super) fn hear(&mut self, event: HookEvent, now: Instant) {
        self.heard = Some(now);
        match event {
            HookEvent::Other | HookEvent::End => {}
            HookEvent::Tool => self.reported = State::Working,
            HookEvent::Idle => (self.reported, self.expects_wake) = (State::Idle, false),
            HookEvent::Prompt => {
                self.reported = State::Working;
                if !std::mem::take(&mut self.expects_wake) {
                    self.wakes = 0;
                }
            }
        }
    }

    pub(super) fn wake(&mut self, is_counted: bool) {
        self.expects_wake = true;
        self.wakes += u32::from(is_counted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_own_prompt_resets_the_count_of_wakes() {
        let (mut activity, now) = (Activity::default(), Instant::now());
        for _ in 0..3 {
            activity.wake(true);
            [HookEvent::Prompt, HookEvent::Idle].into_iter().for_each(|event| activity.hear(event, now));
        }
        assert_eq!(activity.wakes, 3);
        activity.hear(HookEvent::Prompt, now);
        assert_eq!(activity.wakes, 0);
    }

    #[test]
    fn a_turn_that_falls_silent_is_over() {
        let (mut activity, now) = (Activity::default(), Instant::now());
        assert_eq!(activity.state(now), State::Open);
        activity.hear(HookEvent::Prompt, now);
        assert_eq!(activity.state(now + LONGEST_SILENCE / 2), State::Working);
        assert_eq!(activity.state(now + LONGEST_SILENCE), State::Idle);
    }
}
