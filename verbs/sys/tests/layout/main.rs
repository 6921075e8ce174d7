//! Has the C compiler compare the checked-in declarations with this system's headers.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Output, Stdio};

use farside_rdma_core_sys::*;

/// rdma-core appends to this structure, and the function that we call fills only its old fields.
const GROWING: &str = "ibv_port_attr";

macro_rules! field {
    ($structure:ident, $field:ident) => {{
        let value = $structure::default();
        let (structure, field) = (stringify!($structure), stringify!($field));
        // bindgen appends an underscore to Rust's keywords.
        let field = field.trim_end_matches('_');
        format!(
            "offsetof(struct {structure}, {field}) == {} && sizeof(((struct {structure} *)0)->{field}) == {}",
            offset_of!($structure, $field),
            size_of_pointee(&raw const value.$field),
        )
    }};
}

macro_rules! structures {
    ($($name:ident { $($field:ident)* })*) => {
        fn structures() -> Vec<String> {
            vec![$(whole::<$name>(stringify!($name)), $(field!($name, $field),)*)*]
        }
    };
}

macro_rules! constants {
    ($($name:ident)*) => {
        fn constants() -> Vec<String> {
            vec![$(format!("{} == {}", stringify!($name), $name)),*]
        }
    };
}

include!("generated.rs");

fn size_of_pointee<T>(_: *const T) -> usize {
    size_of::<T>()
}

fn whole<T>(name: &str) -> String {
    let relation = if name == GROWING { ">=" } else { "==" };
    let (size, alignment) = (size_of::<T>(), align_of::<T>());
    format!("sizeof(struct {name}) {relation} {size} && _Alignof(struct {name}) == {alignment}")
}

fn inside_unions() -> Vec<String> {
    let offsets = [
        ("ibv_send_wr, wr.rdma.remote_addr", offset_of!(ibv_send_wr, wr.rdma.remote_addr)),
        ("ibv_send_wr, wr.rdma.rkey", offset_of!(ibv_send_wr, wr.rdma.rkey)),
        ("ibv_send_wr, imm_data", offset_of!(ibv_send_wr, __bindgen_anon_1.imm_data)),
        ("rdma_addr, src_storage", offset_of!(rdma_addr, __bindgen_anon_1.src_storage)),
        ("rdma_addr, dst_storage", offset_of!(rdma_addr, __bindgen_anon_2.dst_storage)),
        ("rdma_cm_event, param.conn", offset_of!(rdma_cm_event, param.conn)),
        ("ibv_wc, imm_data", offset_of!(ibv_wc, __bindgen_anon_1.imm_data)),
    ];
    offsets.map(|(field, offset)| format!("offsetof(struct {field}) == {offset}")).into()
}

fn compile(claims: &[String]) -> Output {
    let mut compiler = Command::new("cc")
        .args(["-std=gnu11", "-fsyntax-only", "-x", "c", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("cannot run `cc`");
    let mut source = String::from("#include <rdma/rdma_cma.h>\n");
    source.extend(claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n")));
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    compiler.wait_with_output().unwrap()
}

#[test]
#[ignore = "needs a C compiler and rdma-core's headers"]
fn every_field_and_constant_agrees_with_the_system_headers() {
    let (structures, constants) = (structures(), constants());
    assert!(structures.iter().any(|claim| claim.contains("struct ibv_wc, wr_id")));
    assert!(structures.iter().any(|claim| claim.contains("struct rdma_conn_param, qp_num")));
    assert!(constants.iter().any(|claim| claim.contains("IBV_WC_SUCCESS")));

    let output = compile(&[structures, constants, inside_unions()].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[ignore = "needs a C compiler and rdma-core's headers"]
fn a_declaration_that_disagrees_is_caught() {
    let claim = whole::<ibv_sge>("ibv_wc");
    let output = compile(std::slice::from_ref(&claim));
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains(&claim));
}
