import pytest

from psrvote import config
from psrvote.errors import UsageError
from psrvote_jobs.clusters.config import ClusterConfig, seconds_in
from running import ROOT, psrvote


def test_the_shipped_config_states_the_defaults():
    assert config.load(ROOT / "configs" / "slurm.yaml", ClusterConfig).model_dump() == ClusterConfig().model_dump()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30", 1800), ("2:05", 125), ("01:00:00", 3600), ("1-2", 93_600), ("1-0:30", 88_200), ("UNLIMITED", None)],
)
def test_times_are_read_as_slurm_reads_them(text, seconds):
    assert seconds_in(text) == seconds


@pytest.mark.parametrize(("text", "asked"), [("16GB", "16G"), ("16 GiB", "16G"), ("1.5g", "1536M"), ("2048M", "2G")])
def test_memory_is_asked_for_as_written(text, asked):
    assert ClusterConfig(memory=text).memory == asked


@pytest.mark.parametrize(
    "settings",
    [
        {"memory": 16},
        {"walltime": "1h"},
        {"cores": 0},
        {"gpus": "many"},
        {"account": "a; b"},
        {"directives": ["--a\nb"]},
    ],
)
def test_a_wrong_value_is_refused_by_its_key(settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        config.validate(settings, ClusterConfig, "config")


def test_a_dry_run_prints_every_setting_in_the_job_script(survey, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # As on a laptop without SLURM.
    (tmp_path / "site.yaml").write_text(
        "account: astro\npartition: gpu\nwalltime: 12:00:00\nmemory: 16GB\ngpus: a100:1\nmax_jobs: 3\n"
        "interface: ib0\ndriver_interface: lo\nmodules: [cuda/12.4]\n"
        "prologue: [ulimit -c 0]\ndirectives: [--qos=long, -M far]\n"
    )
    options = ("--config", tmp_path / "site.yaml", "--block-size", 10, "--dry-run")
    printed = psrvote("run", survey, "--out", tmp_path / "run", *options).stdout
    assert "30 blocks" in printed and "up to 3 SLURM jobs of 4 cores" in printed and "--interface ib0" in printed
    assert "Submitted with: sbatch --clusters=far" in printed
    directives = ("--account=astro", "--partition=gpu", "-t 12:00:00", "--mem=16G", "--gres=gpu:a100:1", "--qos=long")
    assert {*(f"#SBATCH {each}" for each in directives), "module load cuda/12.4", "ulimit -c 0"} <= set(
        printed.splitlines()
    )


def test_the_kind_of_cluster_may_be_in_capitals():
    assert ClusterConfig(cluster="SLURM").cluster == "slurm"
