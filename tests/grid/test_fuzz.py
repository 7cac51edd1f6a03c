"""One damaged file of a gateway, or of its helper, never ends a run or costs another job."""

import random
import shutil

import pytest

from tests.grid.test_gateway_helper import farm_of, folder, helper  # noqa: F401
from tests.grid.test_identity import GATEWAYS, ME, SAMPLES, arc, credential, gram, job, put
from tests.test_fuzz import EXAMPLES, mutant

DESCRIPTION = '&(executable="a")(inputfiles=(in "https://u:pw@se/x?t=1"))(environment=(A "b c"))'


def files_of_arc(records):
    texts = {name: (SAMPLES / name).read_text() for name in ("arc6-rest.local", "arc6-token.local")}
    put(records / "finished/job.arc6-token.status", "FINISHED")
    for name in ("arc6-rest", "abc12"):
        put(records / f"processing/job.{name}.status", "INLRMS")
    files = [put(records / f"job.{name}", text) for name, text in texts.items()]
    return [*files, put(records / "job.arc6-rest.description", DESCRIPTION)]


def files_of_gram(records):
    real = put(records / ME / "a/slurm/job.2", (SAMPLES / "gram-newline.state").read_text())
    own = gram(records, "32")
    put(own, own.read_text().replace("untagged", "other"))
    return [real, own, put(records / ME / "ce/slurm.other.cred", credential())]


@pytest.mark.parametrize(("write", "others"), [(arc, files_of_arc), (gram, files_of_gram)])
def test_a_gateways_files(helper, farm_of, folder, write, others):  # noqa: F811
    write(folder, "12")
    files, kind = others(folder), write.__name__
    for seed in range(EXAMPLES):
        dice = random.Random(seed)
        file = dice.choice(files)
        sound = file.read_bytes()
        file.write_bytes(mutant(sound, dice))
        assert helper(kind) == 0
        assert farm_of(kind, job("12"), job("32")).jobs[0].grid == GATEWAYS[write][1], seed
        file.write_bytes(sound)
        shutil.rmtree(folder.with_name("handover"))


def test_the_helpers_file(helper, farm_of, folder, capsys):  # noqa: F811
    arc(folder, "12")
    files_of_arc(folder)
    helper("arc")
    (file,) = folder.with_name("handover").iterdir()
    sound = file.read_bytes()
    places = [at for at, byte in enumerate(sound) if byte]
    for seed in range(EXAMPLES):
        dice, data = random.Random(seed), bytearray(sound)
        data[dice.choice(places)] = dice.choice((0, 1, dice.randrange(256)))
        file.write_bytes(data)
        jobs = farm_of("arc", job("12"), job("32")).jobs
        assert [one.local_id for one in jobs] == ["12", "32"]
        assert all(value is None or type(value) is str for value in jobs[0].grid or ())
        assert helper("arc") == 0 or str(file) in capsys.readouterr().err, seed
