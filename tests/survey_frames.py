"""Completed tables of a stratified cluster sample, with replicate weights.

They use a hash instead of NumPy's random stream, so that the reference values from R stay valid.
"""

import hashlib

import numpy as np
import pandas as pd
from scipy import linalg, special

N_ROWS = 480
N_STRATA = 12
REPLICATE_COUNTS = {"brr": 16, "fay": 16, "jkn": 36, "jk1": 36, "boot": 20}


def generate_uniforms(key, size=N_ROWS):
    return (np.frombuffer(hashlib.shake_128(key.encode()).digest(4 * size), "<u4") + 0.5) / 2**32


def generate_normals(key, size=N_ROWS):
    return special.ndtri(generate_uniforms(key, size))


def make_design():
    row_index = np.arange(N_ROWS)
    stratum = row_index % N_STRATA
    cluster = row_index // N_STRATA % 3
    weight = (10 + 5 * stratum + 40 * generate_uniforms("weight")).round(2)
    unit = 3 * stratum + cluster
    columns = {
        "stratum": stratum,
        "cluster": cluster,
        "lonely": np.where(stratum < 2, 0, cluster),
        "weight": weight,
        "population": 4 + 2 * stratum,
    }
    signs = linalg.hadamard(16)[:, 1 + stratum] * np.where(row_index // N_STRATA % 2, 1, -1)
    is_dropped = np.arange(36)[:, None] == unit
    draws = (3 * generate_uniforms("bootstrap", 20 * N_STRATA * 2)).astype(int).reshape(20, N_STRATA, 2)
    factors = {
        "brr": 1 + signs,
        "fay": 1 + 0.7 * signs,
        "jkn": np.where(np.arange(36)[:, None] // 3 == stratum, 1.5 * ~is_dropped, 1),
        "jk1": ~is_dropped * 36 / 35,
        "boot": 1.5 * (draws[:, stratum] == cluster[:, None]).sum(axis=2),
    }
    for prefix, matrix in factors.items():
        columns |= {f"{prefix}{index}": weight * factor for index, factor in enumerate(matrix)}
    return pd.DataFrame(columns), generate_normals("effect", 36)[unit]


def make_frames(n_imputations=5):
    """Return the completed tables and the original. A fifth of each measured column differs between the tables."""
    design, effect = make_design()

    def make_measurements(key):
        age = (18 + 60 * generate_uniforms(f"age{key}")).astype(int)
        race = np.array(["a", "b", "c"])[(3 * generate_uniforms(f"race{key}")).astype(int)]
        bmi = (24 + 0.05 * age + effect + (race == "c") + 4 * generate_normals(f"bmi{key}")).round(2)
        return pd.DataFrame(
            {
                "age": age,
                "race": race,
                "bmi": bmi,
                "ill": np.where(generate_uniforms(f"ill{key}") < special.expit((bmi - 29) / 5), "yes", "no"),
                "visits": (-np.log(generate_uniforms(f"visits{key}")) * age / 20).astype(int),
            }
        )

    observed = make_measurements("")
    is_missing = pd.DataFrame({name: generate_uniforms(f"missing{name}") < 0.2 for name in observed})
    frames = [observed.mask(is_missing, make_measurements(index)).join(design) for index in range(n_imputations)]
    return frames, observed.mask(is_missing).join(design)
