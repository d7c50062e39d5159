"""What a file is for, judged by its path alone."""

import re
from enum import Enum, auto


class Kind(Enum):
    """The part that a file plays in its project."""

    LOCK = auto()
    GENERATED = auto()  # also vendored: nobody on the project wrote it
    CI = auto()
    TEST = auto()  # also fixtures
    MANIFEST = auto()
    DOCS = auto()  # also examples and translations
    MIGRATION = auto()
    CODE = auto()
    OTHER = auto()  # configuration, data, markup, assets


def _path(*, folders: str = "(?!)", names: str = "(?!)", endings: str = "(?!)") -> re.Pattern[str]:
    """Match whole segments, so that `test` finds neither `latest/` nor `contest.py`."""
    return re.compile(rf"(?:^|/)(?:(?:{folders})/|(?:{names})$)|(?:{endings})$", re.IGNORECASE)


_SOURCE = (
    "py|pyx|[cm]?[jt]s|[jt]sx|vue|svelte|go|rs|java|kts?|scala|groovy|rb|rake|[ch]|cc|[ch]pp|cxx|hh"
    "|mm?|swift|cs|fs|php|sh|bash|zsh|ps1|pl|lua|dart|exs?|erl|hs|clj|zig|sol|teal|sql"
)

# The first match wins.
_KINDS = (
    (
        Kind.LOCK,
        _path(
            names=r"go\.sum|npm-shrinkwrap\.json|package\.resolved|pylock\.toml",
            endings=r"\.lock(?:b|file)?|[-.]lock\.(?:json|ya?ml)",
        ),
    ),
    (
        Kind.GENERATED,
        _path(
            folders=r"vendor|_vendor|node_modules|third[-_]?party|dist|_*generated_*"
            r"|__pycache__|[^/]*\.(?:egg|dist)-info",
            names="PKG-INFO",
            endings=r"\.min\.(?:js|css)|\.(?:js|css|ts)\.map|\.pb\.(?:go|cc|h)|_pb2(?:_grpc)?\.pyi?"
            r"|\.(?:generated|designer|g)\.\w+",
        ),
    ),
    (
        Kind.CI,
        _path(
            folders=r"\.github/(?:workflows|actions)|\.circleci|\.buildkite|\.ci|\.woodpecker",
            names=r"jenkinsfile|(?:\.gitlab-ci|\.travis|\.drone|\.?appveyor|cloudbuild"
            r"|azure-pipelines|bitbucket-pipelines)\.ya?ml",
        ),
    ),
    (
        Kind.TEST,
        _path(
            folders=r"_*tests?_*|specs?|e2e|regress|cypress|test[-_]?(?:data|vectors)|_*fixtures?_*"
            r"|__mocks__|__snapshots__|[^/]*[-_.]tests|[^/]*\.test|(?-i:[^/]*[a-zI]Tests?)",
            names=rf"conftest\.py|tests?\.(?:{_SOURCE})|test[-_][^/]*\.(?:{_SOURCE})",
            endings=rf"[-_.](?:tests?|spec|unittest|cy)\.(?:{_SOURCE})|\.(?:bats|feature|snap)"
            r"|(?-i:[A-Za-z0-9](?:Tests?|Spec))\.(?:java|kt|scala|groovy|swift|cs|php|m|cpp)",
        ),
    ),
    (
        Kind.MANIFEST,
        _path(
            names=r"pyproject\.toml|setup\.(?:py|cfg)|pipfile|package\.json|go\.mod|cargo\.toml"
            r"|(?:[^/]*[-_])?(?:requirements|constraints)(?:[-_./][^/]*)?\.(?:txt|in)"
            r"|pom\.xml|libs\.versions\.toml|gemfile|podfile|package\.swift|composer\.json"
            r"|packages\.config|directory\.packages\.props|conanfile\.txt|cmakelists\.txt"
            r"|\.gitmodules",
            endings=r"\.gradle(?:\.kts)?|\.gemspec|\.[cf]sproj",
        ),
    ),
    (
        Kind.DOCS,
        _path(
            # In a JVM source tree, com/example/ is a package and no example.
            folders=r"docs?|documentation|(?<!com/)(?<!org/)(?:examples?|samples?)",
            names=r"(?:readme|licen[cs]e|copying|notice|authors|changelog|changes|news)(?:-\w+)?",
            endings=r"\.(?:mdx?|markdown|rst|adoc|rdoc|txt|pot?|mo)",
        ),
    ),
    (
        Kind.MIGRATION,
        _path(
            folders=r"migrations|db/(?:migrate|migration|changelog)|alembic/versions",
            names=r"v\d[\d._]*__[^/]*\.sql",
            endings=r"\.(?:up|down)\.sql",
        ),
    ),
    (Kind.CODE, _path(names=r"(?:bin|libexec|scripts)/[^/.]+", endings=rf"\.(?:{_SOURCE})")),
)

# Whole words of a path: `auth_views.py` and `JwtFilter.java`, not `author.py` or `tokenizer.py`.
_SENSITIVE_AREAS = {
    "authentication": "auth|authn|authentication|authenticator|oauth|oidc|saml|sso|login|signin"
    "|sessions?|passwords?|passwd|credentials?|jwt|mfa|totp",
    "access control": "authz|authorization|authorisation|permissions?|acl|rbac|iam|csrf|cors"
    "|security|sudoers|codeowners",
    "cryptography": "crypto|encryption|ciphers?|signer|signing|tls|ssl|keystore|keyring|secrets?",
    "payments": "payments?|billing|wallets?|mnemonics?|escrow",
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def kind_of(path: str) -> Kind:
    return next((kind for kind, pattern in _KINDS if pattern.search(path)), Kind.OTHER)


def sensitive_area(path: str) -> str | None:
    words = _WORD.findall(path)
    for area, pattern in _SENSITIVE_AREAS.items():
        if any(re.fullmatch(pattern, word.lower()) for word in words):
            return area
    return None
