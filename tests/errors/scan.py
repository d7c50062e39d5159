"""Finds error codes in syntax trees: those that the source gives or compares, and tests assert."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import algochat
from localnet import LocalnetError

ROOT = Path(__file__).parents[2]
PUBLIC_CLASSES = {LocalnetError.__name__} | {
    name
    for name, value in vars(algochat.errors).items()
    if isinstance(value, type) and issubclass(value, algochat.AlgoChatError)
}
FUNCTION = (ast.FunctionDef, ast.AsyncFunctionDef)
# The one expression that computes a code: a signal's exit status gives its name.
COMPUTED = {"status.name.lower()": {"interrupted", "terminated"}}


def read(*folders):
    return {
        str(path.relative_to(ROOT)): path.read_text("utf-8")
        for folder in folders
        for path in sorted((ROOT / folder).rglob("*.py"))
    }


def last_name(node):
    """`b` for both `b` and `a.b`, and None for any other expression."""
    return getattr(node, "id", None) or getattr(node, "attr", None)


def is_text(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def reads_a_code(node):
    """Whether it is `error.code`, `error["code"]` or `getattr(error, "code", ...)`."""
    match node:
        case ast.Attribute(attr="code") | ast.Subscript(slice=ast.Constant("code")):
            return True
        case ast.Call(func=ast.Name("getattr"), args=[_, ast.Constant("code"), *_]):
            return True
    return False


class Source:
    """The modules of a program, given as a mapping from each file's name to its text.

    Functions, classes and constants are matched by name alone, whichever module they are in.
    """

    def __init__(self, files):
        self.nodes = []
        for file, text in files.items():
            tree = ast.parse(text)
            tree.parent = None
            for node in ast.walk(tree):
                node.file = file
                for child in ast.iter_child_nodes(node):
                    child.parent = node
                self.nodes.append(node)
        self.calls = self._all(ast.Call)
        self.bases = defaultdict(list)
        for cls in self._all(ast.ClassDef):
            self.bases[cls.name] += map(last_name, cls.bases)
        # The classes that take something else first, and a code only by keyword, if at all.
        self.code_not_first = {
            _around(function, ast.ClassDef).name
            for function in self._all(FUNCTION)
            if function.name == "__init__" and _parameters(function)[:1] != ["code"]
        }
        # A helper takes a `code` and returns an error, as `Call.refusal` does.
        self.helpers = {
            function.name: function
            for function in self._all(FUNCTION)
            if "code" in _parameters(function) and self._public(last_name(function.returns))
        }

    def given(self):
        """Each pair of a code and a public class that it is given with, and one place where.

        Raises AssertionError if a code is computed, so that it cannot be read from the source.
        """
        found = {}
        for cls, site in self._sites():
            for value in self._values(site):
                codes = {value.value} if is_text(value) else COMPUTED.get(ast.unparse(value))
                assert codes, f"{_place(value)}: write this code as a literal"
                found |= {(code, cls): _place(site) for code in codes}
        return found

    def compared(self):
        """Each string that a code is compared with or looked up among, and one place where."""
        values = (value for node in self._comparands() for value in self._values(node))
        return {value.value: _place(value) for value in values if is_text(value)}

    def _all(self, kind):
        return [node for node in self.nodes if isinstance(node, kind)]

    def _public(self, name):
        """The public error class that the class with this name is or descends from, if any."""
        if name in PUBLIC_CLASSES:
            return name
        return next(filter(None, map(self._public, self.bases.get(name, ()))), None)

    def _sites(self):
        """Each expression that becomes a code, with the class that carries it."""
        for call in self.calls:
            name = last_name(call.func)
            keyword = next((k.value for k in call.keywords if k.arg == "code"), None)
            if name == "__init__":  # a subclass that fixes its code
                cls = self._public(_around(call, ast.ClassDef).name)
                if cls and len(call.args) >= 3:
                    yield cls, call.args[0]
            elif cls := self._public(name):
                first = call.args[0] if call.args and name not in self.code_not_first else None
                if (code := keyword or first) and not isinstance(code, ast.Starred):
                    yield cls, code
            elif helper := self.helpers.get(name):
                if _fits(call, helper) and (code := _argument(call, helper, "code")):
                    yield self._public(last_name(helper.returns)), code
            elif name is None and len(call.args) == 3 and last_name(call.args[2]) == "fix":
                yield "AlgoChatError", call.args[0]  # its class is chosen at run time
            elif keyword:
                yield "Decision", keyword
        for table in self._all(ast.Dict):  # the details of a receipt
            for key, value in zip(table.keys, table.values, strict=True):
                is_number = ast.unparse(value).startswith("int(")  # such as a status of HTTP
                if is_text(key) and key.value == "code" and not is_number:
                    yield "Decision", value

    def _comparands(self):
        for node in self.nodes:
            match node:
                case ast.Compare(left, comparators=[right]):
                    if reads_a_code(left) or last_name(left) == "code":
                        yield right
                    elif reads_a_code(right):
                        yield left
                case ast.Call(ast.Attribute(table, "get"), [key, *_]) if reads_a_code(key):
                    yield table
                case ast.Subscript(table, key) if reads_a_code(key):
                    yield table
                case ast.Match(subject) if reads_a_code(subject):
                    patterns = (part for case in node.cases for part in ast.walk(case.pattern))
                    yield from filter(is_text, patterns)

    def _values(self, node):
        """What an expression can be or hold, through names. Another error's code adds nothing."""
        match node:
            case ast.Constant(None):
                parts = []
            case ast.IfExp(_, body, otherwise):
                parts = [body, otherwise]
            case ast.Tuple(items) | ast.List(items) | ast.Set(items) | ast.Dict(items):
                parts = items
            case ast.Starred(value) | ast.Call(ast.Name("frozenset"), [value]):
                parts = [value]
            case _ if any(map(reads_a_code, ast.walk(node))):
                parts = []
            case ast.Name() | ast.Attribute() if definitions := self._definitions(node):
                parts = definitions
            case _:
                return [node]
        return [value for part in parts if part for value in self._values(part)]

    def _definitions(self, node):
        """What a name is given: by its function or that one's callers, or else by a module."""
        name, function = last_name(node), _around(node, FUNCTION)
        if function and isinstance(node, ast.Name):
            if name in _parameters(function):
                return self._arguments(function, name)
            if local := _assigned(name, ast.walk(function)):
                return local
        modules = self._all(ast.Module)
        own = [module for module in modules if module.file == node.file]
        return _assigned(name, own[0].body) or _assigned(
            name, (statement for module in modules for statement in module.body)
        )

    def _arguments(self, function, name):
        """A parameter's default, and what callers pass unless `_sites` finds their calls."""
        defaults = zip(function.args.kwonlyargs, function.args.kw_defaults, strict=True)
        found = [value for parameter, value in defaults if parameter.arg == name]
        if function.name != "__init__" and function.name not in self.helpers:
            found += [
                _argument(call, function, name)
                for call in self.calls
                if last_name(call.func) == function.name
                and (call.file == function.file or not function.name.startswith("_"))
            ]
        return [value for value in found if value] or [ast.Constant(None)]


def _place(node):
    return f"{node.file}:{node.lineno}"


def _around(node, kind):
    while node and not isinstance(node, kind):
        node = node.parent
    return node


def _parameters(function):
    arguments = function.args
    names = (a.arg for a in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs))
    return [name for name in names if name not in ("self", "cls")]


def _fits(call, function):
    """False for a call with too few arguments, which is to another function of the same name."""
    optional = len(function.args.defaults) + len(function.args.kwonlyargs)
    return len(call.args) + len(call.keywords) >= len(_parameters(function)) - optional


def _argument(call, function, name):
    by_name = dict(zip(_parameters(function), call.args, strict=False))
    return (by_name | {keyword.arg: keyword.value for keyword in call.keywords}).get(name)


def _assigned(name, nodes):
    """The expressions that these nodes assign to the name, alone or as one of a tuple."""
    found = []
    for node in nodes:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                found += [v for t, v in zip(targets, values, strict=True) if last_name(t) == name]
            case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(ast.Name(target), _, value):
                found += [value] if target == name else []
    return found


def asserted(files):
    """The strings that these tests expect as codes.

    One counts if a `.code` is compared with it, if it is in an `assert` that mentions a code or a
    refusal, if it is in a table of cases with a column called `code`, or if it follows an error
    class, as in `raises(BadInput, "bad_seed")`.
    """
    found = []
    for node in (node for text in files.values() for node in ast.walk(ast.parse(text))):
        match node:
            case ast.Assert(test) if re.search("code|refus", ast.unparse(test)):
                found += ast.walk(test)
            case ast.Compare(left, [ast.Eq()], [right]) if reads_a_code(left):
                found.append(right)
            case ast.Call(ast.Attribute(attr="parametrize"), [columns, cases, *_]):
                found += ast.walk(cases) if "'code'" in ast.unparse(columns) else ()
            case ast.Call(args=[cls, code, *_]) if last_name(cls) in PUBLIC_CLASSES:
                found.append(code)
    return {node.value for node in found if is_text(node)}
