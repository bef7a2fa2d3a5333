from .base import Metrics as Metrics
from .base import Task as Task
from .base import class_weights as class_weights
from .choosing import task_for as task_for
from .choosing import task_named as task_named
from .multi_label import MultiLabel as MultiLabel
from .regression import Regression as Regression
from .single_label import SingleLabel as SingleLabel
