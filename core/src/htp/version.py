"""The versions that the core promises things under."""

__version__ = "0.1.0+src"

# A plugin that uses something newer than version 1 says `requires=("htp.api@2",)`.
API_VERSION = 1
PACKAGE_FORMAT = 1
