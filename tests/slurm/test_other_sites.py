"""The ways in which real sites differ from ours, as wrappers around the real SLURM's commands."""

import subprocess

import pytest

from running import ROOT, candidates_in, finish, psrvote, rows_of, start, wait_until
from submitting import ENV, configured, in_private_cluster, jobs_of, submit, wait_until_no_jobs_of, wrapping

pytestmark = in_private_cluster


def refusing(option):
    """In the arguments, in a script that they name, or in one on the standard input."""
    return f"""
cat > $site/input$$
for word; do [[ -f $word ]] && cat "$word"; echo "$word"; done | cat - $site/input$$ |
    grep -E '^(#SBATCH|-|/)' > $site/asked$$
grep -q -e '{option}' $site/asked$$ && echo "sbatch: error: memory comes with the cores here" >&2 && exit 1
cat $site/asked$$ >> $site/accepted
real "$@" < $site/input$$
"""


def showing_in_turn(*answers):
    """Whatever a job's true state and reason, until each has been shown."""
    return f"""
answers=({" ".join(map(repr, answers))}); echo >> $site/looks; answer=${{answers[$(wc -l < $site/looks) - 1]}}
[[ $answer ]] && real "$@" | sed "s/|.*/|$answer/" || real "$@"
"""


# Without the option, a command asks the local cluster, which knows nothing of the jobs.
FAR = '[[ $* == *--clusters=far* ]] || exit 0; for word; do [[ $word == --clusters=* ]] || words+=("$word"); done\n'
FAR_SITE = {
    "sbatch": FAR + 'echo "$(real "${words[@]}") on cluster far"',
    "squeue": FAR + 'echo "CLUSTER: far"; real "${words[@]}"',
    "scancel": FAR + 'real "${words[@]}"',
}
LIVE = "STOPPED", "SIGNALING", "RESIZING", "REQUEUE_HOLD", "RESV_DEL_HOLD"


@pytest.fixture
def run_at(survey, tmp_path, monkeypatch):
    """A small run in this process, at a site with these wrappers. Returns what it said."""

    def run(config="", env=ENV, status=0, **wrappers):
        monkeypatch.chdir(tmp_path)
        for name in "_QUICK_LOOK_S", "_SLOW_LOOK_S":
            monkeypatch.setattr(f"psrvote_jobs.clusters.queue.{name}", 0.1)
        for name, value in wrapping(tmp_path, env, **wrappers).items():
            monkeypatch.setenv(name, value)
        options = "--out", "run", "--images", "none", *configured(tmp_path, f"cores: 1\nmax_jobs: 1\n{config}")
        said = psrvote("run", *candidates_in(survey)[:5], *options, status=status).stderr
        assert status or (rows_of(tmp_path / "run" / "votes.csv")[-1]["candidates"], said.count("Submitted")) == (
            "5",
            1,
        )
        return said

    return run


def test_where_mem_is_refused_the_shipped_script_and_config_work_and_clean_up_after_the_worker(survey, tmp_path):
    env = wrapping(tmp_path, sbatch=refusing("--mem="))
    driver = submit(tmp_path, candidates_in(survey)[0], "--config", ROOT / "configs" / "slurm.yaml", env=env)
    assert driver.wait() == "COMPLETED", driver.log
    accepted = (tmp_path / "site" / "accepted").read_text()
    assert accepted.index(".sh\n") < accepted.index("-cleanup") < accepted.index("--mem-per-cpu=100M")


@pytest.mark.parametrize("script", sorted((ROOT / "slurm").iterdir()), ids=lambda path: path.name)
def test_no_script_asks_for_memory(script, tmp_path):
    command = "sbatch", "--test-only", "--gres=none", script
    subprocess.run(command, env=wrapping(tmp_path, sbatch=refusing("--mem")), check=True, input="")


@pytest.mark.parametrize("config", ["", "memory: null", "memory_per_core: 1G", "directives: [--mem-per-cpu=1G]"])
def test_memory_is_asked_for_in_one_way_that_the_site_takes(survey, tmp_path, monkeypatch, config):
    monkeypatch.setenv("PATH", wrapping(tmp_path, sbatch=refusing("--mem=" if "1G" in config else "--mem"))["PATH"])
    psrvote("run", survey, "--out", tmp_path / "run", *configured(tmp_path, f"cores: 1\n{config}"), "--dry-run")
    assert (tmp_path / "site" / "accepted").read_text().count("--mem") == ("1G" in config)


def test_reasons_that_clear_and_states_that_are_alive_are_waited_out(run_at, tmp_path):
    answers = "PENDING|InvalidAccount", "PENDING|PartitionNodeLimit", *(f"{state}|None" for state in LIVE)
    said = run_at("directives: [--begin=now+3]", squeue=showing_in_turn(*answers))
    assert "InvalidAccount" in said and (tmp_path / "site" / "looks").read_text().count("\n") > len(answers)


def test_a_qos_may_lift_the_partitions_time_limit(run_at):
    lifting = '[[ $SBATCH_QOS == long ]] && real --partition=main "$@" || real "$@"'
    run_at("partition: brief", ENV | {"SBATCH_QOS": "long"}, sbatch=lifting)


def test_short_directives_prevail_over_the_environment(run_at, tmp_path):
    env = ENV | {"SBATCH_PARTITION": "nowhere", "SBATCH_ACCOUNT": "theirs", "SBATCH_QOS": "theirs"}
    run_at("directives: [-p main, -A ours, -qours]", env, sbatch='env >> $site/environment; real "$@"')
    assert "SBATCH_" not in (tmp_path / "site" / "environment").read_text()


@pytest.mark.parametrize("limit", ["QOSGrpSubmitJobsLimit", "AssocGrpSubmitJobsLimit"])
def test_a_groups_limit_on_submitted_jobs_passes(run_at, limit):
    full = f'echo >> $site/tries; (($(wc -l < $site/tries) > 3)) && real "$@" || {{ echo {limit} >&2; exit 1; }}'
    assert f"SLURM says: {limit}" in run_at(sbatch=full)


def test_a_site_that_cancels_every_job_ends_the_run(run_at):
    cancelling = 'answer=$(real --hold "$@") && echo $answer && { [[ -z $answer ]] || scancel ${answer##* }; }'
    said = run_at(status=1, sbatch=cancelling)
    assert said.count("Submitted") == 3 and "ended as CANCELLED" in said.splitlines()[-1]


def test_jobs_on_another_cluster_are_watched_there(run_at):
    run_at(env=ENV | {"SLURM_CLUSTERS": "far"}, **FAR_SITE)


def test_jobs_on_another_cluster_are_cancelled_there(survey, tmp_path):
    options = configured(tmp_path, "partition: stopped")
    env = wrapping(tmp_path, ENV | {"SBATCH_CLUSTERS": "far"}, **FAR_SITE)
    driver = start("run", survey, "--out", "run", *options, cwd=tmp_path, env=env)
    wait_until(lambda: jobs_of(tmp_path))
    driver.terminate()
    finish(driver, status=1)
    wait_until_no_jobs_of(tmp_path)
