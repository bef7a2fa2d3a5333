"""The table of tasks."""

from typing import Annotated

import numpy as np
from pydantic import Field

from resnetkit.tasks.base import Task
from resnetkit.tasks.multi_label import MultiLabel
from resnetkit.tasks.regression import Regression
from resnetkit.tasks.single_label import SingleLabel

TASKS: dict[str, type[Task]] = {task.name: task for task in (SingleLabel, MultiLabel, Regression)}
type StoredTask = Annotated[SingleLabel | MultiLabel | Regression, Field(discriminator="name")]


def task_for(name: str, labels: np.ndarray) -> Task:
    """The task called `name`, set up for the training pictures' `labels`."""
    return TASKS[name].for_labels(labels)
