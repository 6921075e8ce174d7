//! The tests whose guest survives them. They share one boot, in which each has a script.
//!
//! All of them wait for it, each on a thread of the harness. So this module's name sorts last, after
//! the longest test has been given its thread.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Output;
use std::sync::LazyLock;

use crate::{LAB_FAILURE, XTASK, guest, peers};

/// In the order in which they run, each with xtask and the examples' folder as its arguments. The
/// last two take the guest apart.
const SCENES: [(&str, &str); 6] = [
    ("files", "echo from the guest | tee -a old new $(mktemp) /dev/shm/new >/dev/null && cat old"),
    ("demo", r#""$1" demo-on-device true"#),
    ("native", include_str!("native.sh")),
    ("missing packages", include_str!("missing_packages.sh")),
    ("connecting", include_str!("connecting.sh")),
    ("up and down", include_str!("up_and_down.sh")),
];
const ODD_ARGUMENTS: [&[u8]; 7] =
    [b"two words", b"", b"'\"\\", b"$(exit) `exit` $HOME *", b"a\nb", b"\xff", b"--hosts"];
const ODD_VALUE: &str = "it's\n$HOME";

/// A NUL ends each scene's output, errors and status, and then each thing that the guest was given.
const PLAY: &str = r#"
    xtask=$1 examples=$2 && shift 2
    until [ "$1" = -- ]; do
        sh -c "$1" sh "$xtask" "$examples"
        printf '\0%s\0' $? && printf '\0' >&2
        shift
    done
    shift
    printf '%s\0' "$(pwd -P)" "$ODD_NOTE" "$@"
    exit 42"#;

struct Visit {
    output: Output,
    folder: PathBuf,
    /// The names and contents of the files in it, as the host sees them afterwards.
    files: Vec<(PathBuf, String)>,
}

static VISIT: LazyLock<Visit> = LazyLock::new(|| {
    let scratch = tempfile::Builder::new().prefix("it's, $a \"folder\"").tempdir().unwrap();
    let folder = scratch.path().canonicalize().unwrap();
    fs::write(folder.join("old"), "from the host\n").unwrap();
    let mut command = guest(PLAY);
    command.arg(XTASK).arg(peers::examples()).args(SCENES.map(|(_, script)| script)).arg("--");
    command.args(ODD_ARGUMENTS.map(OsStr::from_bytes)).env("ODD_NOTE", ODD_VALUE);
    let output = command.current_dir(&folder).output().unwrap();

    let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect();
    Visit { output, folder, files }
});

fn fields(stream: &[u8]) -> impl Iterator<Item = &[u8]> {
    stream.split(|&byte| byte == 0)
}

/// The standard output and error of a scene, which must have ended with `code`.
#[track_caller]
fn scene(name: &str, code: i32) -> (String, String) {
    let output = &VISIT.output;
    let place = SCENES.iter().position(|(scene, _)| *scene == name).unwrap();
    let field = |stream, index| match fields(stream).nth(index) {
        Some(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        None => panic!("the guest did not get that far: {output:?}"),
    };
    let (stdout, stderr) = (field(&output.stdout, 2 * place), field(&output.stderr, place));
    let status = field(&output.stdout, 2 * place + 1);
    assert_eq!(status, code.to_string(), "stdout:\n{stdout}\nstderr:\n{stderr}");
    (stdout, stderr)
}

#[test]
#[ignore = "boots a guest"]
fn arguments_folder_and_environment_arrive_unchanged_and_the_status_comes_back() {
    let Visit { output, folder, .. } = &*VISIT;
    let mut expected = vec![folder.as_os_str().as_bytes(), ODD_VALUE.as_bytes()];
    expected.extend(ODD_ARGUMENTS);
    expected.push(b"");
    assert_eq!(output.status.code(), Some(42), "{output:?}");
    assert_eq!(fields(&output.stdout).skip(2 * SCENES.len()).collect::<Vec<_>>(), expected);
}

#[test]
#[ignore = "boots a guest"]
fn a_guest_sees_the_hosts_files_and_its_writes_stay_inside() {
    assert_eq!(scene("files", 0).0, "from the host\nfrom the guest\n");
    assert_eq!(VISIT.files, [(VISIT.folder.join("old"), "from the host\n".to_owned())]);
}

#[test]
#[ignore = "boots a guest"]
fn a_demo_that_succeeds_without_sending_packets_fails() {
    let (stdout, stderr) = scene("demo", LAB_FAILURE);
    assert_eq!(stdout, "the RDMA device sent 0 packets\n");
    assert!(stderr.contains("the demo did not run over RDMA"), "{stderr}");
}

#[test]
#[ignore = "boots a guest"]
fn a_host_that_has_a_device_runs_the_command_itself() {
    let (stdout, stderr) = scene("native", 0);
    assert_eq!(stdout, "written here\nfailing: 9\nabsent: 127\nhanging: 125\n");
    assert!(stderr.contains("cannot run no-such-program"), "{stderr}");
    assert!(stderr.contains("did not finish within 1s"), "{stderr}");
}

#[test]
#[ignore = "boots a guest"]
fn a_user_who_lacks_packages_is_given_one_line_that_installs_them() {
    let (_, stderr) = scene("missing packages", LAB_FAILURE);
    let lines: Vec<_> = stderr.lines().filter(|line| line.contains("install -y")).collect();
    let [line] = lines[..] else { panic!("{stderr}") };
    assert!(line.trim().starts_with("sudo ") && line.contains(" qemu-system-"), "{line}");
}

#[test]
#[ignore = "boots a guest"]
fn up_adds_a_working_device_and_down_removes_only_what_up_added() {
    let (stdout, stderr) = scene("up and down", 0);
    let states: Vec<_> = stdout.lines().filter_map(|line| line.strip_prefix("state: ")).collect();
    assert_eq!(
        states,
        ["rxe0 rxe_farside eth0 farside0 lo", "rxe0 eth0 lo", "rxe_farside eth0 lo", "eth0 lo"]
    );
    assert!(stdout.contains("GID ::ffff:198.51.100.1"), "{stdout}");
    assert!(stderr.contains("rxe_farside exists already"), "{stderr}");
    assert!(stderr.contains("no network interface named \"eth9\""), "{stderr}");
}

#[test]
#[ignore = "boots a guest"]
fn the_connection_manager_names_what_is_wrong_with_a_host() {
    let (stdout, _) = scene("connecting", 0);
    for line in [
        "no route: Error: there is no route to 203.0.113.1",
        "foreign address: Error: 203.0.113.1 is not on an RDMA device",
        "plain listener: Error: 198.51.100.1 is not on an RDMA device",
        "plain route: Error: 198.51.100.2 is not on an RDMA device",
        "removed: Error: the RDMA device was removed",
        "no device: Error: the kernel's connection manager does not open",
        "no library: Error: cannot load librdmacm",
        "verbs alone: the server holds 42",
    ] {
        assert!(stdout.contains(line), "no {line:?} in:\n{stdout}");
    }
}
