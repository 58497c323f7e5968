from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples/operators"


def tensor(name, shape=("n",), type="fp32", **more):
    return {"name": name, "type": type, "shape": list(shape), **more}


def declaration(**members):
    """Of `probe(const float* x, float* y, long long n)` in one block of 64, unless they say not."""
    usual = {
        "version": 1,
        "name": "probe",
        "fields": [tensor("x"), tensor("y", use="output")],
        "arguments": ["x", "y", "n"],
        "grid": 1,
        "block": 64,
        "example": {"n": 64},
    }
    return {name: value for name, value in (usual | members).items() if value is not None}


def source(body, before=""):
    return f"""{before}
__global__ void probe(const float* x, float* y, long long n) {{
{body}
}}"""
