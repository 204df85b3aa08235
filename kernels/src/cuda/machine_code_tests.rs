//! What NVIDIA's own compiler makes of the kernels, read with no card.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use super::compiler::{Program, Unit};
use super::libraries::Version;
use super::memory::Real;
use super::sources::{BUILT_IN, Sources};

const HOPPER: Version = Version(9, 0);

/// The verbose log, and the machine code.
fn compile(unit: Unit, capability: Version) -> (String, Vec<u8>) {
    let mut options = unit.options(capability);
    options.push("--ptxas-options=--verbose".into());
    let program = Program::compile(&Sources::read(None).unwrap(), unit.file, &options);
    let program = program.unwrap_or_else(|error| panic!("{error}"));
    (program.log().unwrap(), program.machine_code().unwrap())
}

fn aligned(unit: Unit) -> Unit {
    Unit { aligned: true, ..unit }
}

fn every_unit() -> Vec<Unit> {
    let mut units = vec![Unit::new("staging.cu", Real::F32), Unit::new("convert.cu", Real::F32)];
    for real in [Real::F32, Real::Bf16] {
        let unit = |file| Unit::new(file, real);
        let paged = |file| [64, 80, 128].map(|channels| unit(file).with("CHANNELS", channels));
        units.extend(
            ["convolve.cu", "sample.cu", "sequences.cu"].map(unit).into_iter().chain(paged("attention.cu")),
        );
        let by_alignment = ["rows.cu", "experts.cu"].map(unit).into_iter().chain(paged("rotate.cu"));
        units.extend(by_alignment.flat_map(|unit| [unit, aligned(unit)]));
    }
    let in_bits = |file, bits| Unit::new(file, Real::Bf16).with("BITS", bits);
    units.extend([4, 8, 16].map(|bits| in_bits("linear.cu", bits)));
    units.extend([4, 8].map(|bits| in_bits("quantized.cu", bits)));
    units
}

#[test]
#[ignore = "needs NVIDIA's NVRTC on the library path"]
fn nvrtc_compiles_every_kernel_without_spills() {
    let units = every_unit();
    for (file, _) in BUILT_IN.iter().filter(|(file, _)| file.ends_with(".cu")) {
        assert!(units.iter().any(|unit| unit.file == *file), "{file} is not compiled here");
    }
    let compile_all = |capability| {
        for &unit in &units {
            let (log, code) = compile(unit, capability);
            // A stack frame is an array that left the registers, which is as slow as a spill.
            let clean =
                log.matches(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads").count();
            let kernels = Sources::read(None).unwrap().text(unit.file).matches("__global__").count();
            assert!(clean == kernels && !log.contains("warning"), "{unit:?} for {capability}:\n{log}");
            assert!(code.starts_with(b"\x7fELF"));
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| compile_all(Version(8, 0)));
        compile_all(HOPPER);
    });
}

/// A line of SASS without its predicate: a label, or an opcode and its operands.
struct Line {
    opcode: String,
    operands: Vec<String>,
}

impl Line {
    fn parse(text: &str) -> Option<Self> {
        let text = if text.starts_with(".L_") { text } else { text.split_once("*/")?.1.split_once(';')?.0 };
        let mut words = text.split([' ', ',']).filter(|word| !word.is_empty() && !word.starts_with('@'));
        Some(Self { opcode: words.next()?.into(), operands: words.map(Into::into).collect() })
    }

    fn is_global_load(&self) -> bool {
        self.opcode.starts_with("LDG.")
    }

    /// The first register that each operand names.
    fn registers(&self) -> impl Iterator<Item = usize> {
        let words = self.operands.iter().flat_map(|operand| operand.split(|c: char| !c.is_alphanumeric()));
        words.filter_map(|word| word.strip_prefix('R')?.parse().ok())
    }
}

/// Each kernel's lines, by its name.
fn disassemble(unit: Unit) -> BTreeMap<String, Vec<Line>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), compile(unit, HOPPER).1).unwrap();
    let output = Command::new("nvdisasm").arg("--print-code").arg(file.path()).output().expect("nvdisasm");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let kernel = |text: &str| {
        let (name, lines) = text.split_once(':').unwrap();
        (name.to_owned(), lines.lines().filter_map(Line::parse).collect())
    };
    String::from_utf8(output.stdout).unwrap().split("\n.text.").skip(1).map(kernel).collect()
}

/// How often, from top to bottom, a thread must wait for a load of this kind before it starts the next: each wait is a trip
/// to memory. It is taken to wait where it first touches a register that a load in flight will write.
fn round_trips(lines: &[Line], kind: &str) -> usize {
    let (mut in_flight, mut trips) = (BTreeSet::new(), 0);
    for line in lines {
        if line.registers().any(|register| in_flight.contains(&register)) {
            in_flight.clear();
        }
        if line.is_global_load() && line.opcode.contains(kind) {
            trips += usize::from(in_flight.is_empty());
            in_flight.extend(line.registers().next().into_iter().flat_map(|first| first..first + 4));
        }
    }
    trips
}

/// The body of the first loop that has the tensor cores' products in it.
fn product_loop(lines: &[Line]) -> &[Line] {
    let body = |(end, line): (usize, &Line)| {
        let target = line.operands.last().filter(|_| line.opcode.starts_with("BRA"))?;
        let label = format!("{}:", target.trim_matches(['`', '(', ')']));
        Some(&lines[lines[..end].iter().position(|line| line.opcode == label)?..end])
    };
    let mut bodies = lines.iter().enumerate().filter_map(body);
    bodies.find(|body| body.iter().any(|line| line.opcode.starts_with("HMMA"))).expect("a loop of products")
}

#[test]
#[ignore = "needs NVIDIA's NVRTC on the library path, and nvdisasm"]
fn nvrtc_sends_a_threads_loads_together() {
    let unit = |file| Unit::new(file, Real::Bf16);
    let cases = [
        (unit("rows.cu"), &[("norm_rows", 2), ("sum_rows", 1), ("gate", 1)][..]),
        (unit("experts.cu"), &[("combine", 2)]),
        (unit("rotate.cu").with("CHANNELS", 128), &[("rotate_and_store", 3), ("rotate_and_attend", 6)]),
    ];
    for (unit, kernels) in cases {
        let [for_any_shape, for_models] = [unit, aligned(unit)].map(disassemble);
        for &(kernel, most) in kernels {
            let [serialised, trips] =
                [&for_any_shape, &for_models].map(|code| round_trips(&code[kernel], ".128"));
            println!("{kernel}: {trips} round trips, and {serialised} for any shape");
            assert!((1..=most).contains(&trips) && serialised > trips, "{kernel}");
        }
    }
    // Weights are the loads that ask to be evicted first. A linear layer has a loop with a norm and one without.
    for (file, kernel, loops) in [("linear.cu", "linear_few", 2), ("quantized.cu", "experts_few", 1)] {
        for bits in [4, 8, 16].into_iter().filter(|&bits| bits < 16 || file == "linear.cu") {
            let code = disassemble(unit(file).with("BITS", bits));
            assert_eq!(round_trips(&code[kernel], ".EF.128"), loops, "{kernel} in {bits} bits");
        }
    }
}

#[test]
#[ignore = "needs NVIDIA's NVRTC on the library path, and nvdisasm"]
fn nvrtc_leaves_no_division_or_table_in_a_tiles_loop() {
    let unit = |file| Unit::new(file, Real::Bf16);
    let cases = [
        (unit("convolve.cu"), ["convolve_wide", "convolve_long"]),
        (aligned(unit("experts.cu")), ["multiply_few", "multiply_many"]),
    ];
    // An integer division goes through a reciprocal, and the high half of a product.
    let divides = |line: &Line| ["MUFU.RCP", "IMAD.HI.U32"].iter().any(|step| line.opcode.starts_with(step));
    let reads_table = |line: &Line| line.is_global_load() && !line.opcode.contains("16");
    for (unit, kernels) in cases {
        let code = disassemble(unit);
        for kernel in kernels {
            let (all, body) = (&code[kernel], product_loop(&code[kernel]));
            assert!(
                all.iter().any(divides) && all.iter().any(reads_table),
                "{kernel} does both before its loop"
            );
            assert!(!body.iter().any(divides), "{kernel} divides");
            assert!(!body.iter().any(reads_table), "{kernel} reads a table");
        }
    }
}
