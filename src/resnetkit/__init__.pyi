from .support.errors import UserError as UserError
