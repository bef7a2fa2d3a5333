from .accelerated import Accelerated as Accelerated
from .accelerated import accelerate as accelerate
from .costs import worth_capturing as worth_capturing
from .coverage import Coverage as Coverage
from .frozen import Frozen as Frozen
from .frozen import freeze as freeze
from .recording import is_recordable as is_recordable
