//! Calls that are not modelled refuse, each in its own way.

use crate::support;

const SOURCE: &str = "loading/c/absent.c";

#[test]
fn calls_that_are_not_modelled_refuse() {
    support::run(&["--profile", "mlx5-roce"], support::compile(SOURCE), &[]).succeeds();
}

#[test]
#[ignore = "needs RDMA_CORE_PREFIX"]
fn so_do_those_of_rdma_core_65() {
    let program = support::compile_for_newest(SOURCE);
    support::run(&["--profile", "mlx5-roce"], program, &[]).succeeds().prints("newest");
}

/// A C++ compiler compares each way of refusing with the type that the header gives the call.
#[test]
#[ignore = "needs RDMA_CORE_PREFIX"]
fn each_refusal_fits_its_calls_return_type() {
    let include = support::newest_rdma_core().join("include");
    let headers = ["mlx5dv.h", "efadv.h"].map(|name| include.join("infiniband").join(name));
    let mut source: String = headers.iter().map(|path| format!("#include {path:?}\n")).collect();
    source += "template <class R, class... A> R result(R (*)(A...));\n\
               template <class T> constexpr bool is_pointer = false;\n\
               template <class T> constexpr bool is_pointer<T *> = true;\n";
    // The header now has a macro of this name, which calls the other function.
    source += "auto mlx5dv_create_flow = __mlx5dv_create_flow;\n";
    let lists = [
        include_str!("../../../abi/symbols/libmlx5.txt"),
        include_str!("../../../abi/symbols/libefa.txt"),
    ];
    for (name, way) in lists.concat().lines().filter_map(|line| line.split_once(" = ")) {
        let result = format!("decltype(result({name}))");
        let fits = match way {
            "null" => format!("is_pointer<{result}>"),
            "errno" | "negative_errno" => format!("__is_same({result}, int)"),
            "minus_one" => format!("__is_same({result}, int) || __is_same({result}, ssize_t)"),
            _ => format!("__is_same({result}, void)"),
        };
        source += &format!("static_assert({fits}, \"{name} = {way}\");\n");
    }
    assert!(source.matches("static_assert").count() > 100);
    let file = tempfile::Builder::new().suffix(".cc").tempfile().unwrap();
    std::fs::write(&file, source).unwrap();
    let mut compiler = std::process::Command::new("c++");
    compiler.args(["-std=c++17", "-fsyntax-only", "-I"]).arg(include).arg(file.path());
    support::finish(&mut compiler).succeeds();
}
