"""`octavo pipeline`."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import ROOT
from objectives import reward_program
from ranks import MPIRUN
from serving import Server, wait_until

SHORT = """out = "it's out"
device = "cpu"

[[stage]]
name = "first"
model = "tiny"
source = "runs/toy-data/dev.en"
target = "runs/toy-data/dev.de"
vocab = 300
seq = 64
steps = 40
batch = 2

[[stage]]
name = "pairs"
command = "pairs"
source = "runs/toy-data/test.en"
target = "runs/toy-data/test.de"
reward = "chrf"
prompts = 10

[[stage]]
name = "prefer"
objective = "dpo"
data = "@pairs"
steps = 2

[[stage]]
name = "measure"
command = "eval"
model = "@first"
data = "runs/toy-data/dev.de"
"""


@pytest.fixture
def project(tmp_path):
    shutil.copytree(ROOT / "examples/pipeline", tmp_path / "examples/pipeline")
    subprocess.run([sys.executable, "examples/pipeline/toy_data.py"], cwd=tmp_path, check=True)
    return tmp_path


def ran(report):
    return [stage["name"] for stage in report["stages"] if stage["ran"]]


def test_the_toy_example_survives_a_kill_and_answers_through_deepls_client(octavo, project):
    deepl = pytest.importorskip("deepl")
    command = ["pipeline", "examples/pipeline/toy.toml", "--device", "cpu"]
    for number, step in ((signal.SIGKILL, 50), (signal.SIGTERM, 100)):
        with subprocess.Popen(octavo.command(*command), cwd=project, stderr=subprocess.PIPE) as process:
            wait_until((project / f"runs/toy-pipeline/tune/checkpoints/step-{step}").exists)
            assert "another pipeline" in octavo.refuses(*command, cwd=project)
            process.send_signal(number)
            process.communicate(timeout=30)  # which ends only once its stage has too
        assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)

    done = octavo(*command, "--json", cwd=project)
    report = json.loads(done.stdout)
    assert "Resuming from" in done.stderr
    assert ran(report) == ["tune", "distil", "reinforce", "export"]
    _, tuned, distilled, reinforced, exported = report["stages"]
    assert min(tuned["test"]["chrf"], exported["test"]["chrf"]) > 95
    assert reinforced["test"]["chrf"] > distilled["test"]["chrf"] + 2
    assert exported["bytes"] < distilled["bytes"] < tuned["bytes"] / 3

    table = octavo(*command, cwd=project).stdout
    assert f"chrF {exported['test']['chrf']:.1f}" in table.splitlines()[5]
    with Server(octavo, project / shlex.split(table.splitlines()[-1])[-1]) as server:
        client = deepl.DeepLClient("any", server_url=server.url)
        source, expected = (
            (project / f"runs/toy-data/test.{side}").read_text().splitlines()[0] for side in ("en", "de")
        )
        assert client.translate_text(source, target_lang="DE").text == expected


def test_the_example_of_a_real_pair_is_sound(octavo, project):
    shutil.copytree(project / "runs/toy-data", project / "data/en-de")
    done = octavo("pipeline", "examples/pipeline/en-de.toml", "--dry-run", cwd=project)
    assert "is sound, with 4 stages" in done.stdout + done.stderr


@pytest.mark.parametrize("flag", ["--device", "--precision"])
def test_a_bad_flag_is_not_blamed_on_the_file(octavo, project, flag):
    message = octavo.refuses("pipeline", "examples/pipeline/toy.toml", flag, "bad", cwd=project)
    assert flag in message
    assert "toy.toml" not in message


def test_only_stages_whose_inputs_changed_run_again(octavo, project):
    def run(text):
        (project / "p.toml").write_text(text)
        return octavo.json("pipeline", "p.toml", cwd=project)

    report = run(SHORT)
    assert ran(report) == ["first", "pairs", "prefer", "measure"]
    assert shlex.split(report["serve"]) == ["octavo", "serve", "--model", "it's out/prefer"]
    os.utime(project / "runs/toy-data/dev.en")
    assert ran(run("# a comment\n" + SHORT.replace("steps = 2", "steps = 2\nkeep = 1"))) == []
    assert ran(run(SHORT.replace("steps = 2", "steps = 3"))) == ["prefer"]
    assert (project / "it's out/replaced/1-prefer/model").is_dir()
    (project / "runs/toy-data/test.de").write_text("Heute.\n" * 100)
    assert ran(run(SHORT.replace("steps = 2", "steps = 3"))) == ["pairs", "prefer"]
    shutil.rmtree(project / "it's out/first")
    assert ran(run(SHORT.replace("steps = 2", "steps = 3"))) == ["first"], "it gave the same model"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("steps = 2", "stpes = 2", "line 22: there is no setting stpes"),
        ("prompts = 10", "promts = 10", "promts"),
        ("prompts = 10", "prompts = -1", "line 14: --prompts"),
        ('"@pairs"', '"@pears"', "no earlier stage has that name"),
        ('"@pairs"', '"@first"', "makes no data"),
        ('"@first"', '"@measure"', "no earlier stage"),
        ('"dpo"', '"grpo"', "needs --reward"),
        ('"chrf"', '"chrF"', "neither chrf"),
        ('data = "runs/toy-data/dev.de"', 'data = "gone.txt"', "gone.txt, which does not exist"),
        ('name = "prefer"', 'name = "first"', "named first too"),
        ('name = "prefer"', 'name = "../up"', "cannot be named"),
        ('command = "eval"', 'command = "serve"', "make it train, pairs, export or eval"),
        ('[[stage]]\nname = "measure"', '[[stages]]\nname = "measure"', "no [stages]"),
        ("prompts = 10", "valid-split = 10", "valid-split"),
        ('"chrf"', '"my rewards/gone.py"', "there is no command my"),
        ('data = "@pairs"', 'source = "p.toml"\ntarget = "p.toml"', "parallel text lacks"),
        ("steps = 2", 'translation-template = "{src} {target}"', "{src}"),
        ("steps = 2", 'lora-rank = 2\nlora-targets = ["qproj"]', "qproj"),
        ("steps = 2", 'bf16-layers = ["dwn"]', "dwn"),
        ("steps = 2", 'model = "tiny"', "tiny has none"),
        ("steps = 2", 'model = "runs/typo"', "runs/typo"),
        ("steps = 2", "mix = [1, 2]", "--mix has 2"),
        ("steps = 40", 'from = "de"\nto = "en"', "is the reverse"),
        ("steps = 2", 'depends = ["gone.txt"]', "depends is gone.txt, which does not exist"),
        ("device", "devise", "and not devise"),
        ('model = "tiny"', 'command = "eval"', "no earlier stage makes one"),
    ],
)
def test_a_faulty_file_is_refused_before_anything_runs(octavo, project, old, new, words):
    (project / "p.toml").write_text(SHORT.replace(old, new))
    assert words in octavo.refuses("pipeline", "p.toml", cwd=project)
    assert not (project / "it's out").exists()


def test_under_mpirun_all_ranks_train_and_the_first_does_the_rest(octavo, project):
    def run(text):
        (project / "short.toml").write_text(text)
        command = [*MPIRUN, "-n", "2", *octavo.command("pipeline", "short.toml", "--json")]
        return subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=120)

    refused = run(SHORT + "gpus = 2\n")
    assert (refused.returncode, refused.stderr.count("only training stages")) == (2, 1), refused.stderr
    assert not (project / "it's out").exists()
    done = run(SHORT)
    assert done.returncode == 0, done.stderr
    assert ran(json.loads(done.stdout)) == ["first", "pairs", "prefer", "measure"]
    assert len(list((project / "it's out/prefer/checkpoints/step-2").glob("model-*.safetensors"))) == 2


def test_a_record_of_version_1_keeps_its_stages(octavo, tmp_path):
    fixture = ROOT / "tests/fixtures/pipeline-v1"
    record = json.loads(Path(shutil.copy(fixture / "pipeline.json", tmp_path)).read_text())
    command = ["pipeline", fixture / "pipeline.toml", "--out", tmp_path]
    (stage,) = octavo.json(*command, cwd=ROOT)["stages"]
    assert (stage["ran"], stage["result"]) == (False, record["stages"]["measure"]["result"])
    (tmp_path / "pipeline.json").write_text(json.dumps(record | {"format_version": 2}))
    assert "update Octavo" in octavo.refuses(*command, cwd=ROOT)


def test_a_folder_that_the_pipeline_did_not_make_stays(octavo, project):
    (project / "p.toml").write_text(SHORT)
    (project / "it's out/prefer").mkdir(parents=True)
    assert "did not make it" in octavo.refuses("pipeline", "p.toml", cwd=project)
    assert [path.name for path in (project / "it's out").glob("[!.]*")] == ["prefer"]

    (project / "it's out/prefer").rename(project / "it's out/measure")
    octavo("pipeline", "p.toml", cwd=project)
    (project / "p.toml").write_text(SHORT[: SHORT.rindex("data =")].replace('"eval"', '"export"'))
    assert "did not make it" in octavo.refuses("pipeline", "p.toml", cwd=project)


def test_a_result_that_was_changed_by_hand_renews_the_stages_after_it(octavo, project):
    (project / "p.toml").write_text(SHORT)
    octavo("pipeline", "p.toml", cwd=project)
    octavo("train", "--resume", "--out", "it's out/first", "--steps", 44, cwd=project)
    done = octavo("pipeline", "p.toml", "--json", cwd=project)
    assert "first has changed" in done.stderr
    assert ran(json.loads(done.stdout)) == ["pairs", "prefer", "measure"]


@pytest.mark.parametrize("reward", ["./reward.py", f"{sys.executable} reward.py"])
def test_a_stage_goes_on_once_its_reward_is_mended_and_starts_again_once_that_is_changed(octavo, project, reward):
    stage = (
        'name = "raise"\nobjective = "grpo"\nsource = "runs/toy-data/test.en"\nsteps = 3\nbatch = 1\nmax-tokens = 4\n'
    )
    first = SHORT.partition('name = "pairs"')[0]
    (project / "p.toml").write_text(f'{first}{stage}reward = "{reward}"\n')
    reward_program(project / "reward.py", "print(1 / (count - 20))")
    assert "Mend the cause" in octavo.refuses("pipeline", "p.toml", cwd=project, status=1)
    reward_program(project / "reward.py", "print(count)")
    assert "Resuming from" in octavo("pipeline", "p.toml", cwd=project).stderr
    assert ran(octavo.json("pipeline", "p.toml", cwd=project)) == []
    reward_program(project / "reward.py", "print(-count)")
    assert ran(octavo.json("pipeline", "p.toml", cwd=project)) == ["raise"]
    assert (project / "it's out/replaced/1-raise").is_dir()


@pytest.fixture(scope="module")
def policy(octavo, small_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("policy")
    octavo(*small_run, "--steps", 1, "--out", out)
    return out


@pytest.fixture
def rewarded(octavo, policy, tmp_path):
    """Runs a stage whose reward imports a module, which imports a package. Gives whether the stage ran."""
    (tmp_path / "code/rules").mkdir(parents=True)
    (tmp_path / "code/notebooks").mkdir()
    (tmp_path / "code/helper.py").write_text("from rules.length import SCALE\n")
    (tmp_path / "code/rules/length.py").write_text("SCALE = 1\n")
    reward_program(tmp_path / "code/reward.py", "import helper\nprint(count * helper.SCALE)")
    (tmp_path / "rows.jsonl").write_text('{"prompt": "The"}\n')

    def run(reward="code/reward.py", more=""):
        stage = f'name = "raise"\nobjective = "grpo"\nmodel = "{policy}"\ndata = "rows.jsonl"\nreward = "{reward}"\n'
        (tmp_path / "p.toml").write_text(f"[[stage]]\n{stage}steps = 1\nbatch = 1\nmax-tokens = 2\n{more}")
        return ran(octavo.json("pipeline", "p.toml", "--out", "out", "--device", "cpu", cwd=tmp_path)) == ["raise"]

    return run


@pytest.mark.parametrize("reward", ["code/reward.py", "python3 'code/reward.py'", "cd code && python3 -u -m reward"])
def test_a_stage_runs_again_after_an_edit_to_what_its_reward_imports(rewarded, tmp_path, reward):
    assert rewarded(reward)
    (tmp_path / "code/log.txt").write_text("an output")
    (tmp_path / "code/notebooks/plot.py").write_text("print()\n")
    assert not rewarded(reward)
    for module in ("helper.py", "rules/length.py"):
        with (tmp_path / "code" / module).open("a") as file:
            file.write("SCALE *= -2\n")
        assert rewarded(reward)


def test_a_stage_runs_again_after_an_edit_to_a_file_that_it_lists(rewarded, tmp_path):
    (tmp_path / "words.txt").write_text("one")
    depends = 'depends = ["words.txt", "code"]\n'
    assert rewarded(more=depends)
    assert not rewarded(more=depends)
    (tmp_path / "words.txt").write_text("two")
    assert rewarded(more=depends)


def test_a_record_without_the_sources_keeps_its_stage_and_gains_them(rewarded, tmp_path):
    rewarded()
    record = json.loads((tmp_path / "out/pipeline.json").read_text())
    record["stages"]["raise"]["key"] = record["stages"]["raise"]["key"].partition("+")[0]
    (tmp_path / "out/pipeline.json").write_text(json.dumps(record))
    assert not rewarded()
    (tmp_path / "code/helper.py").write_text("SCALE = -10\n")
    assert rewarded()


def test_an_export_that_will_be_refused_costs_no_training(octavo, project):
    config = {"model_type": "llama", "hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 128}
    (project / "narrow.json").write_text(json.dumps(config | {"num_hidden_layers": 1}))
    stage = '[[stage]]\nname = "ship"\ncommand = "export"\nformat = "fp8-block"\n'
    (project / "p.toml").write_text(SHORT.replace('"tiny"', '"narrow.json"') + stage)
    assert "vLLM refuses" in octavo.refuses("pipeline", "p.toml", "--dry-run", cwd=project)


def test_a_teacher_with_another_vocabulary_is_refused_before_anything_runs(octavo, small_run, project):
    octavo(*small_run, "--steps", 1, "--out", project / "teacher")
    stage = '[[stage]]\nname = "learn"\nobjective = "distill"\nteacher = "teacher"\ndata = "runs/toy-data/dev.de"\n'
    (project / "p.toml").write_text(SHORT + stage)
    assert "another vocabulary" in octavo.refuses("pipeline", "p.toml", cwd=project)
    (project / "p.toml").write_text(SHORT.replace("vocab = 300", 'tokenizer = "teacher"') + stage)
    octavo("pipeline", "p.toml", "--dry-run", cwd=project)


def test_a_first_stage_without_a_model_lets_the_data_choose(octavo, project):
    (project / "short.toml").write_text(SHORT.replace('model = "tiny"\n', ""))
    assert ran(octavo.json("pipeline", "short.toml", cwd=project)) == ["first", "pairs", "prefer", "measure"]
    assert ran(octavo.json("pipeline", "short.toml", cwd=project)) == []
