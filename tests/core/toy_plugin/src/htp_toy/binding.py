import operator

import htp

OPERATORS = {"Add": operator.add, "Sub": operator.sub, "Mult": operator.mul}


class StackBinding(htp.Binding):
    def load(self, package):
        words = package.read("codegen/program.stack").decode().split()
        parameters = package.manifest["entrypoints"][0]["parameters"]

        def run(*args, **kwargs):
            values, stack = dict(zip(parameters, args, strict=False), **kwargs), []
            for word in words:
                if word in OPERATORS:
                    stack[-2:] = [OPERATORS[word](*stack[-2:])]
                else:
                    stack.append(values[word] if word.isidentifier() else int(word))
            return stack.pop()

        return run
