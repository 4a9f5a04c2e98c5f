"""A Griffe extension that keeps private names out of the API reference. `mkdocs.yml` loads it."""

import re

import griffe

PRIVATE = re.compile(r"(?<!\w)_\w+")
PRIVATE_USE = re.compile(rf"({PRIVATE.pattern})(?:\[(\w+)\])?")
PROTOCOLS = {"__init__", "__call__", "__aenter__", "__aexit__"}


def spelled_out(expression, module, otherwise):
    """The expression with its module's private constants and type aliases written in full."""

    def definition(use):
        name, type_argument = use.groups()
        member = module.members.get(name)
        if not isinstance(member, griffe.Attribute):
            return name
        return PRIVATE.sub(type_argument, str(member.value)) if type_argument else str(member.value)

    if not PRIVATE.search(str(expression)):
        return expression
    text = PRIVATE_USE.sub(definition, str(expression))
    return otherwise if PRIVATE.search(text) else text


def clean_signature(function, module):
    for parameter in list(function.parameters):
        if parameter.name.startswith("_"):
            del function.parameters[parameter.name]
        parameter.annotation = spelled_out(parameter.annotation, module, None)
        parameter.default = spelled_out(parameter.default, module, "...")


class PublicOnly(griffe.Extension):
    def on_object(self, *, obj, **_):
        if obj.is_class:
            for name in obj.members.keys() - PROTOCOLS:
                if name.startswith("__"):
                    obj.del_member(name)
        elif obj.is_function:
            for function in [obj, *(obj.overloads or ())]:
                clean_signature(function, obj.module)
        elif obj.is_attribute and not obj.is_private:
            obj.annotation = spelled_out(obj.annotation, obj.module, None)
            # What `__init__` assigns is not a default, and a dataclass's signature has its own.
            internal = obj.labels == {"instance-attribute"}
            obj.value = None if internal else spelled_out(obj.value, obj.module, None)
