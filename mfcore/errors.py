"""The failures that mfrec reports to people by their message alone."""


class MfrecError(Exception):
    """A failure whose message says all that is needed."""


class InputError(MfrecError, ValueError):
    """Data or settings that cannot be used. Nothing was changed."""


class TrainingError(MfrecError):
    """A model diverged, or no candidate was left."""


class AuditError(MfrecError):
    """The new tables failed a check, so the live ones stay."""


class DamageError(MfrecError):
    """A file of the workspace is missing or damaged. The message says how to get it back."""


class BusyError(MfrecError):
    """Another program holds the warehouse, or a database server does not answer. Trying again later may work."""


class DeliveryError(MfrecError):
    """The tables are live in the workspace, but did not reach the database that `publish_to` names."""


class Cancelled(MfrecError):
    """The run that this work belongs to has ended."""
