//! In a real terminal, under a shell with job control: Ctrl-C, Ctrl-Z and a resize.
#![cfg(target_os = "linux")]

use crate::common::*;

struct Terminal<'a>(&'a Fixture);

impl<'a> Terminal<'a> {
    fn running(f: &'a Fixture, command: &str) -> Self {
        let terminal = Self(f);
        let session = ["-f", "/dev/null", "new-session", "-d", "-x", "80", "-y", "40"];
        terminal.tmux(&[&session[..], &["sh", "-c", &format!("exec {command}")]].concat());
        terminal
    }

    fn with_a_shell(f: &'a Fixture) -> Self {
        let terminal = Self::running(f, "env 'PS1=[$?]' bash --norc");
        terminal.press(&[""], "[0]");
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let output = self
            .0
            .command("tmux")
            .arg("-S")
            .arg(self.0.work.join("tmux"))
            .args(arguments)
            .output()
            .unwrap();
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    fn press(&self, keys: &[&str], expected: &str) {
        self.tmux(&[&["send-keys"], keys].concat());
        let mut screen = String::new();
        eventually(|| {
            let now = self.tmux(&["capture-pane", "-p"]);
            if now != screen {
                println!("{}\n----", now.trim_end());
            }
            screen = now;
            screen.trim_end().ends_with(expected)
        });
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn job_control_works_as_it_does_unconfined() {
    if !have_programs(&["tmux", "bash"]) {
        return;
    }
    for launcher in ["env", "ib --", "ib --explain --", "ib --kill-leftovers --"] {
        each_user(|f| {
            f.write("job", "trap 'echo INT; exit 3' INT; trap 'stty size' WINCH; trap 'echo CONT' CONT; echo READY; while ((SECONDS < 200)); do read -r -t 0.1; done");
            let terminal = Terminal::with_a_shell(f);
            terminal.press(&[&format!("{launcher} bash job"), "Enter"], "READY");
            terminal.press(&["C-z"], "[148]");
            terminal.press(&["fg", "Enter"], "CONT");
            terminal.tmux(&["resize-window", "-x", "70", "-y", "30"]);
            terminal.press(&[""], "30 70");
            terminal.press(&["C-c"], "^CINT\n[3]");

            // An interactive shell inside has job control of its own.
            terminal.press(&[&format!("PS1='<$?>' {launcher} bash --norc"), "Enter"], "<0>");
            terminal.press(&["sh -c 'echo GO; exec sleep 100'", "Enter"], "GO");
            terminal.press(&["C-z"], "<148>");
            terminal.press(&["bg; kill %1; wait; echo END$?", "Enter"], "END0\n<0>");
            terminal.press(&["exit 7", "Enter"], "[7]");
        });
    }
}

#[test]
fn keys_reach_a_command_that_makes_a_process_group() {
    if !have_programs(&["tmux", "bash"]) {
        return;
    }
    for launcher in ["env", "ib --kill-leftovers --"] {
        unprivileged(|f| {
            f.write(
                "job",
                "trap 'echo CONT' CONT; echo READY; while ((SECONDS < 200)); do sleep 0.1; done",
            );
            let terminal = Terminal::with_a_shell(f);
            terminal.press(&[&format!("{launcher} timeout 100 bash job"), "Enter"], "READY");
            terminal.press(&["C-z"], "[148]");
            terminal.press(&["fg", "Enter"], "CONT");
            terminal.press(&["C-c"], "[130]");
        });
    }
}

#[test]
fn without_a_shell_ctrl_z_does_nothing_and_a_hang_up_ends_the_leftovers() {
    if !have_programs(&["tmux"]) {
        return;
    }
    each_user(|f| {
        f.write("job", "setsid sleep 100 & echo $! >pid; echo READY; read -r line; echo GOT $line; read -r line");
        let terminal = Terminal::running(f, "ib --kill-leftovers -- sh job");
        terminal.press(&[""], "READY");
        terminal.press(&["C-z", "more", "Enter"], "GOT more");
        let leftover = f.path(&format!("/proc/{}", f.read("pid")));
        assert!(leftover.exists());
        drop(terminal);
        eventually(|| !leftover.exists());
    });
}

fn has_ended(f: &Fixture, pid_file: &str) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", f.read(pid_file)));
    stat.map_or(true, |stat| stat.contains(") Z "))
}

/// If the test fails, kills the process in the file `pid`, since a stopped one never ends.
struct KillOnFailure<'a>(&'a Fixture);

impl Drop for KillOnFailure<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.sh("kill -KILL $(cat pid)");
        }
    }
}

#[test]
fn a_stopped_job_ends_with_its_shell() {
    if !have_programs(&["tmux", "bash"]) {
        return;
    }
    let in_a_script = "sh -c 'ib --kill-leftovers -- \"$@\"; exit' -";
    for launcher in ["ib --", "ib --explain --", "ib --kill-leftovers -- timeout 200", in_a_script]
    {
        unprivileged(|f| {
            f.write("job", "echo $$ >pid; echo READY; exec sleep 200");
            let (terminal, _guard) = (Terminal::with_a_shell(f), KillOnFailure(f));
            terminal.press(&[&format!("{launcher} sh job"), "Enter"], "READY");
            terminal.press(&["C-z"], "[148]");
            std::thread::sleep(std::time::Duration::from_secs(1));
            assert!(!has_ended(f, "pid"));
            terminal.tmux(&["send-keys", "kill -KILL $$", "Enter"]);
            eventually(|| has_ended(f, "pid"));
        });
    }
}

#[test]
fn a_job_whose_shell_has_gone_is_not_stopped_by_the_terminal() {
    if !have_programs(&["tmux", "bash"]) {
        return;
    }
    for launcher in ["ib --", "ib --kill-leftovers --"] {
        unprivileged(|f| {
            f.write(
                "job",
                "echo $$ >pid; for _ in $(seq 2000); do test -e go && break; sleep 0.05; done
                read -r line </dev/tty; touch finished",
            );
            let (terminal, _guard) = (Terminal::with_a_shell(f), KillOnFailure(f));
            let inner = format!("bash --norc -ic '{launcher} sh job &'; touch go; echo GONE");
            terminal.press(&[&inner, "Enter"], "GONE\n[0]");
            eventually(|| f.path("finished").exists());
        });
    }
}
