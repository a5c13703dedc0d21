import pytest


def test_the_signature(lift):
    expected = "def gemm(A: [M][K]Float32, B: [N][K]Float32): [M][N]Float32\n"
    assert lift("check gemm.lift").out == expected


def test_requirements_that_others_imply_are_left_out(lift):
    program = "def f(xs: [N]Int) = (Take(2, xs), Take(5, xs), Take(3, xs))"
    assert lift("check p.lift --json", program=program).json["requirements"] == [
        {"condition": "5 <= N", "reason": "Take can't go past the end", "place": "p.lift:1:35"}
    ]
    assert "meet every requirement" in lift("check p.lift --size N=5").out
    assert "p.lift:1:35" in lift("check p.lift --size N=4", status=1).err


def test_untyped_inputs_show_what_is_inferred(lift):
    done = lift("check p.lift", program="xs >> Map(x => Float64(2) * x)")
    assert "def main(xs: [Length(xs)]Float64): [Length(xs)]Float64\n" in done.out
    assert lift("check p.lift --shape xs=7 --json").json["result"] == "[7]Float64"
    typed = lift("check p.lift --shape xs=7x2:Int8 --json", program="Transpose(xs)")
    assert typed.json["result"] == "[2][7]Int8"


def test_sizes_take_no_memory(lift):
    done = lift("check gemm.lift --size M=9000000 --size N=2 --size K=9000000 --json")
    assert done.json["result"] == "[9000000][2]Float32"


def test_a_typed_def_that_nothing_uses_is_checked(lift):
    program = "def unused(x: Int, y: Float32) = x + y\ndef f(x: Int) = x"
    assert lift("check p.lift", status=1, program=program).err.startswith("p.lift:1:34: ")


@pytest.mark.parametrize(
    "helper", ["def g(ps: [N](Int, Int)) = Map(Add, ps)", "def g(k: Int) = Map(Add(k))"]
)
def test_a_def_that_could_not_be_an_entry_is_no_error(lift, helper):
    assert lift("check p.lift", program=f"{helper}\ndef f(x: Int) = x").out.startswith("def f")


def test_a_file_of_rules_has_its_patterns_compiled(lift):
    right = "rule twice = xs >> Reverse >> Reverse ~> xs"
    assert lift("check p.lift", program=right).out == "1 rule: twice\n"
    wrong = "rule odd = Reverse(xs, ys, zs) ~> xs"
    assert lift("check p.lift", status=1, program=wrong).err.startswith("p.lift:1:")
