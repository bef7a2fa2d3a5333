from .models.blocks import Bottleneck as Bottleneck
from .models.blocks import PreActBlock as PreActBlock
from .models.blocks import PreActBottleneck as PreActBottleneck
from .models.blocks import ResidualBlock as ResidualBlock
from .models.resnet import ResNet as ResNet
from .support.errors import UserError as UserError
