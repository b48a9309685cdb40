import raywm
from tests.helpers import TESTS, held_out, last, toy


def test_the_algorithm_in_the_docs_learns_resumes_and_runs_on_workers(write, launch, shared_ray):
    write((TESTS.parent / "examples" / "climb.py").read_text(), "climb.py")
    experiment = toy(algorithm="climb.py:Climb", policy=None, search=None, stop={"iterations": 30})
    whole, part = launch(experiment), launch(experiment, {"stop.iterations": 25})
    assert held_out(whole)["mean"] > -6
    assert last(raywm.resume(part.path, {"stop.iterations": 30, "workers": 1})) == last(whole)
