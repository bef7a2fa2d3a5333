"""The table of tasks."""

from typing import Annotated

import numpy as np
from pydantic import Field

from resnetkit.support.errors import unknown
from resnetkit.tasks.base import Task
from resnetkit.tasks.multi_label import MultiLabel
from resnetkit.tasks.regression import Regression
from resnetkit.tasks.single_label import SingleLabel

TASKS: dict[str, type[Task]] = {task.name: task for task in (SingleLabel, MultiLabel, Regression)}
type StoredTask = Annotated[SingleLabel | MultiLabel | Regression, Field(discriminator="name")]


def task_named(name: str) -> type[Task]:
    if name not in TASKS:
        raise unknown("task", name, TASKS)
    return TASKS[name]


def task_for(name: str, labels: np.ndarray) -> Task:
    """The task called `name`, set up for the training pictures' `labels`."""
    return task_named(name).for_labels(labels)
