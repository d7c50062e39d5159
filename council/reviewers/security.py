"""The security seat's signals: secrets, sensitive paths and weakened protections."""

import re
from collections.abc import Iterator

from council.reviewers import credentials
from council.reviewers.change import Change, FileChange, Hit
from council.reviewers.paths import Kind, sensitive_area
from council.reviewers.rules import Signal
from council.reviewers.source import first_edit, net, new_code, removals, search

_TEMPLATE = re.compile(r"[._-](?:example|sample|template|dist|defaults?|test)\b", re.IGNORECASE)
_CREDENTIAL_FILE = re.compile(
    r"\.env(?:\.(?:local|prod|production|staging))?|id_(?:rsa|dsa|ecdsa|ed25519)|\.netrc|\.pgpass"
    r"|\.git-credentials|\.htpasswd|.*\.(?:p12|pfx|jks|keystore|kdbx|tfstate)"
)
_ASSET = re.compile(r"\.(?:s?css|less|svg|html?|patch|diff|pyi|d\.ts)$|(?:^|/)(?:locales?|i18n)/")

_PROTECTION_OFF = {
    "verification turned off": r"[(,] ?verify ?= ?False|^\s*+verify=False|\.verify = False"
    r"|check_hostname ?= ?False|_create_unverified_context\(|InsecureSkipVerify(?::| =) {0,20}true"
    r"|rejectUnauthorized: ?false|NODE_TLS_REJECT_UNAUTHORIZED ?[=:] ?\W?0|SSL::VERIFY_NONE"
    r"|danger_accept_invalid_certs\(true|NoopHostnameVerifier[.(]|SSL_VERIFYPEER, ?(?:0|false)"
    r"|DangerousAcceptAnyServerCertificateValidator|StrictHostKeyChecking[= ]no",
    "signature check turned off": r"""verify_signature["']?: ?False"""
    r"""|\balg(?:orithms?)?["']? ?[:=] ?\[?["']none["']""",
    "CSRF protection turned off": r"^\s*+@csrf_exempt|csrf\(\)\.disable\("
    r"|skip_before_action :verify_authenticity_token|CSRF_ENABLED\W{1,6}False",
    "cookie protection turned off": r"COOKIE_(?:SECURE|HTTPONLY)\W{1,6}False|httpOnly: ?false",
    "world-writable permissions": r"\bchmod\b.{0,80}?\b(?:0o?)?777\b",
}
_DANGEROUS = {
    "command run through a shell": r"\bshell ?= ?True|\bos\.(?:system|popen)\(|\bshell_exec\("
    r"|\bexec(?:Sync)?\(`[^`]{0,200}\$\{|getRuntime\(\)\.exec\(",
    "text run as code": r"""(?<![\w.>:`'"])(?<!def )(?<!fn )(?<!function )eval\((?!\))"""
    r"|\bnew Function\(",
    "unsafe deserialisation": r"\b(?:pickle|[mM]arshal)\.loads?\(|\byaml\.unsafe_load\("
    r"|\byaml\.load\([\w.]{1,60}\)|(?<![\w>:])unserialize\(\$|new BinaryFormatter\(",
    "SQL built from strings": r"""\b(?:execute|[qQ]uery|executeQuery|Exec)\((?:f"[^"]{0,200}\{"""
    r"""|f'[^']{0,200}\{|`[^`]{0,200}\$\{|"[^"]{0,200}" ?[%+] ?\w|fmt\.Sprintf\()""",
    "unescaped HTML": r"""dangerouslySetInnerHTML=|\.innerHTML \+?= (?!["'])""",
    "unbounded C string copy": r"(?<![\w.>])(?:gets|strcpy|strcat)\(\w",
}
_PIPED_INSTALL = {
    "download piped to a shell": r"\b(?:curl|wget) [^|]{1,200}\| ?(?:sudo )?(?:ba)?sh\b"
}
_GUARD = {
    "access check removed": r"^\s*+(?:@(?:\w++\.)?(?:(?:login|permission|staff_member|jwt|admin)"
    r"_required|PreAuthorize|Secured|RolesAllowed|UseGuards)|\[Authorize\b"
    r"|before_action :(?:authenticate|authorize|require_))"
    r"|[(,] ?(?:requireAuth|requireAdmin|isAuthenticated|ensureAuthenticated)[,)]"
    r"|Depends\(get_current_|\b(?:compare_digest|timingSafeEqual|ConstantTimeCompare)\("
    r"|Txn\.(?:rekey_to|close_remainder_to|asset_close_to)\b"
}
_CI_PRIVILEGE = {
    "workflow runs for forks with the repository's secrets": r"\bpull_request_target\b",
    "workflow given broad write access": r"permissions: write-all|\bcontents: write",
    "workflow given a stored secret": r"\$\{\{ ?secrets\.(?!GITHUB_TOKEN)|secrets: inherit",
    "outsiders' text expanded in a script": r"(?:run:|echo ).{0,200}?\$\{\{ ?github\."
    r"(?:head_ref|event\.[\w.]{1,40}\.(?:title|body|message))",
    **_PIPED_INSTALL,
}
# CVE-2021-42574: these make a reader and a compiler see different programs.
_BIDI_CONTROL = re.compile("[\u202a\u202b\u202d\u202e\u2066-\u2068]")


def _is_example(file: FileChange) -> bool:
    """Whether made-up credentials are usual in this file."""
    return file.kind in (Kind.TEST, Kind.DOCS) or bool(_TEMPLATE.search(file.name))


def _production_files(change: Change) -> list[FileChange]:
    """The files where a value named like a credential probably is one."""
    machine_made = (Kind.LOCK, Kind.GENERATED)
    return [f for f in change.files if f.kind not in machine_made and not _is_example(f)]


def _secrets(change: Change) -> Iterator[Hit]:
    for file in change.files:
        yield from credentials.tokens(file)
    for file in _production_files(change):
        yield from credentials.literals(file, strong=True)


def _private_keys(change: Change) -> Iterator[Hit]:
    for file in change.files:
        if file.kind is not Kind.TEST:
            yield from credentials.private_keys(file)


def _fixture_keys(change: Change) -> Iterator[Hit]:
    for file in change.of_kind(Kind.TEST):
        yield from credentials.private_keys(file)


def _possible_credentials(change: Change) -> Iterator[Hit]:
    for file in _production_files(change):
        if file.status == "added" and _CREDENTIAL_FILE.fullmatch(file.name):
            yield Hit("new file of a type that holds credentials", file.path)
        yield from credentials.literals(file, strong=False)


def _sensitive_paths(change: Change) -> Iterator[Hit]:
    for file in change.of_kind(Kind.CODE, Kind.OTHER):
        area = None if _ASSET.search(file.path) else sensitive_area(file.path)
        if area and (edit := first_edit(file)):
            yield edit.hit(f"change to {area}")


def _protections_off(change: Change) -> Iterator[Hit]:
    added = net(change.of_kind(Kind.CODE, Kind.CI), "+")
    yield from search((s for s in added if not s.in_test), _PROTECTION_OFF)


def _dangerous_calls(change: Change) -> Iterator[Hit]:
    yield from search(new_code(change), _DANGEROUS | _PIPED_INSTALL)
    images = [file for file in change.files if "Dockerfile" in file.name]
    yield from search(net(images, "+"), _PIPED_INSTALL)


def _guards_removed(change: Change) -> list[Hit]:
    # Deleting a file takes what its checks guarded along with them.
    files = [file for file in change.of_kind(Kind.CODE) if file.status != "deleted"]
    return removals(files, _GUARD)


def _ci_privileges(change: Change) -> Iterator[Hit]:
    return search(net(change.of_kind(Kind.CI), "+"), _CI_PRIVILEGE)


def _hidden_text(change: Change) -> Iterator[Hit]:
    for file in change.of_kind(Kind.CODE, Kind.CI, Kind.MANIFEST, Kind.MIGRATION):
        if file.binary and file.status != "deleted":  # one NUL, or a line in .gitattributes
            yield Hit("code that the diff shows as binary", file.path)
        for line in file.added:
            if _BIDI_CONTROL.search(line.text):
                yield Hit("invisible character that reorders text", file.path, line.number)


SIGNALS = (
    Signal("secret", 10, _secrets, "revoke it and take it out of the history"),
    Signal("private-key", 10, _private_keys, "replace the key and take it out of the history"),
    Signal("protection-off", 5, _protections_off, "keep the protection on, or say why it is safe"),
    Signal("guard-removed", 5, _guards_removed, "confirm that something else now makes the check"),
    Signal("hidden-text", 5, _hidden_text, "show it as text, with escapes for what is invisible"),
    Signal("possible-credential", 4, _possible_credentials, "if it is real, keep it out of git"),
    Signal("ci-privilege", 4, _ci_privileges, "check who can trigger it and what it can reach"),
    Signal("sensitive-path", 4, _sensitive_paths, "have someone who knows that area read it"),
    Signal("dangerous-call", 4, _dangerous_calls, "check that no outside input reaches it"),
    Signal("fixture-key", 4, _fixture_keys, "confirm that this test key guards nothing real"),
)
