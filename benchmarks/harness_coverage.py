"""The share of lm-evaluation-harness's task files whose definition tare accepts.

    python -m benchmarks.harness_coverage        about half a minute

It downloads nothing and runs no task's Python, so it misses the refusals that only rows can show.
"""

import collections

import lm_eval
from lm_eval.tasks import TaskManager

from data.loaders.harness.refusals import why_refused


def main() -> None:
    manager = TaskManager()
    configs = [manager.task_index[name].cfg for name in manager.all_subtasks]
    verdicts = collections.Counter(why_refused(config) or "accepted" for config in configs)
    print(f"lm-eval {lm_eval.__version__} has {len(configs):,} task files.")
    for verdict, count in verdicts.most_common():
        print(f"{count:6,} {count / len(configs):6.1%}  {verdict}")


if __name__ == "__main__":
    main()
