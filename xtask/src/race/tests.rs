use std::io::{self, Read};

use super::modes::{Mode, Modes};
use super::results::{Case, Sample};
use super::score::Verdict::{self, Failed, Met, Missed, NotSeen};
use super::*;

const SAMPLE: &str = include_str!("sample.json");

fn names(pattern: &str) -> Vec<String> {
    targets::select(&[pattern.to_owned()]).unwrap().into_iter().map(|row| row.name).collect()
}

fn verdicts(pattern: &str) -> Vec<Verdict> {
    let results = Results::from_json(SAMPLE).unwrap();
    let (score, rows) = (Score::new(&results), targets::select(&[pattern.to_owned()]).unwrap());
    score.modes_of(rows[0].ours).iter().map(|&mode| score.outcome(&rows[0], mode).verdict).collect()
}

/// Floors that vary a little, as those of different cache lines do.
fn around(floor: f32, count: usize) -> impl Iterator<Item = Sample> {
    [0.8, 1.0, 1.1, 1.0, 0.9]
        .into_iter()
        .cycle()
        .take(count)
        .map(move |factor| steady(floor * factor))
}

fn steady(floor: f32) -> Sample {
    Sample(1.0, Some((floor, floor)))
}

#[test]
fn a_sample_is_filed_under_a_mode_only_if_both_its_floors_are() {
    let modes = Modes::find(around(260.0, 500).chain(around(70.0, 25)));
    assert_eq!(modes.all(), [Mode::Fast(70.0), Mode::Slow(260.0)]);
    assert_eq!(modes.of(Sample(1.0, Some((60.0, 90.0)))), Some(Mode::Fast(70.0)));
    assert_eq!(modes.of(Sample(1.0, Some((70.0, 260.0)))), None);
    assert_eq!(modes.of(steady(140.0)), None);
    assert_eq!(modes.of(Sample(1.0, None)), Some(Mode::Any));
}

#[test]
fn interruptions_do_not_split_a_machine_that_has_one_mode() {
    let modes =
        Modes::find(around(100.0, 500).chain([170.0, 400.0, 410.0, 420.0, 9e3].map(steady)));
    assert_eq!(modes.all(), [Mode::Only(100.0)]);
    assert_eq!(modes.of(steady(400.0)), None);
    assert_eq!(Modes::find([Sample(1.0, None), steady(4e6)]).all(), []);
}

#[test]
fn statistics_leave_out_the_other_mode_and_the_flips() {
    let results = Results::from_json(SAMPLE).unwrap();
    let fast =
        Score::new(&results).summary(Key::new(Case::TagLatency, 8), Mode::Fast(70.0)).unwrap();
    assert_eq!((fast.count, fast.median, fast.quartiles), (3, 84.0, (82.0, 86.0)));
    assert_eq!((fast.p99, fast.floors), (Some(120.0), Some(1.2)));
}

#[test]
fn each_mode_is_judged_apart_against_the_better_peer_and_the_floor() {
    assert_eq!(verdicts("tag-latency/8B/owned"), [Met, Missed]);
    assert_eq!(verdicts("table"), [Missed, Met]);
    assert_eq!(verdicts("growth/idle/64"), [Missed]);
}

#[test]
fn no_target_is_met_while_a_peer_is_unseen_or_has_failed() {
    assert_eq!(verdicts("tag-rate/8B/owned"), [Met, NotSeen]);
    assert_eq!(verdicts("rxe"), [Failed]);
}

#[test]
fn a_pattern_selects_by_whole_parts_and_a_wrong_one_lists_the_rows() {
    assert_eq!(names("curve/touched/4MiB/owned"), ["curve/4MiB/owned/touched"]);
    assert_eq!(names("growth/8").len(), 6);
    let error = targets::select(&["latncy".to_owned()]).unwrap_err().to_string();
    assert!(error.contains("am-latency, tag-latency") && error.contains("cq-poll"), "{error}");
}

#[test]
fn stored_results_of_the_first_format_redraw_the_table_and_the_plots() {
    let out = tempfile::tempdir().unwrap();
    let from = Some(Path::new(WORKSPACE).join("xtask/src/race/sample.json"));
    let (only, folder) = (Vec::new(), Some(out.path().to_owned()));
    run(&Options {
        only,
        rounds: None,
        out: folder,
        bench: None,
        from,
        instructions: false,
        on_device: None,
    })
    .unwrap();

    let read = |name: &str| fs::read_to_string(out.path().join(name)).unwrap();
    let table =
        Vec::from_iter(read("results.md").split(' ').filter(|word| !word.is_empty())).join(" ");
    for text in [
        "| tag-latency/8B/owned | fast | 84.0 ns | -2% +2% | 120 ns | 120 ns ompi-ucx | 3:3 | 0.70 (≤0.85) | 1.20 (≤1.3) | met |",
        "| 8B | 500 ns | 380 ns | 338 ns (0.89) |",
        "- uct failed in am-latency on rdma: cannot run ucx_perftest",
    ] {
        assert!(table.contains(text), "{text} is not in {table}");
    }
    let plot = read("tag-latency-untouched-slow.svg");
    assert!(plot.contains("floor 260 ns") && plot.contains("Open MPI, UCX"), "{plot}");
}

#[test]
fn results_of_a_later_format_are_refused() {
    let error = Results::from_json(r#"{"format": 2}"#).unwrap_err();
    assert!(error.to_string().contains("format 2"), "{error}");
}

#[test]
fn results_open_with_a_byte_order_mark_and_other_files_are_told_what_is_expected() {
    Results::read(format!("\u{feff}{SAMPLE}").as_bytes()).unwrap();
    let error = |file: &mut dyn Read| Results::read(file).unwrap_err().to_string();
    let utf16 = Vec::from_iter(SAMPLE.encode_utf16().flat_map(u16::to_le_bytes));
    assert!(error(&mut &utf16[..]).contains("saved as UTF-8"));
    assert!(error(&mut &b"# The race"[..]).contains("not the results.json of a race"));
    assert!(error(&mut io::repeat(b' ')).contains("over 256 MiB"));
}

#[test]
fn escape_codes_in_stored_results_stay_text() {
    let (code, shown) = (r"\u001b[2J", r"\u{1b}[2J");
    let marked = |words: &[&str]| {
        let mark = |json: String, word: &&str| json.replacen(word, &format!("{code}{word}"), 1);
        Results::from_json(&words.iter().fold(SAMPLE.to_owned(), mark))
    };
    let results = marked(&["note", "Invented", "cannot run"]).unwrap();
    assert_eq!(table::full(&Score::new(&results), &[]).matches(shown).count(), 3);
    assert!(marked(&["shm"]).unwrap_err().to_string().contains(shown));
}

#[test]
fn ucx_perftest_is_read_by_its_overall_figures() {
    let csv = "iterations,99.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n \
               300,4.5,0.25,0.5,30.5,15.25,4000000,2000000\n";
    assert_eq!(perftest::parse(csv, Case::AmLatency).unwrap(), (500.0, Some(4500.0)));
    assert_eq!(perftest::parse(csv, Case::AmRate).unwrap(), (2e6, None));
    assert!(perftest::parse("UCX ERROR no device", Case::AmRate).is_err());
}
