import htp


@htp.hookimpl
def htp_extensions():
    return [
        htp.Extension("dialect", "toy", "htp_toy.dialect:formula", summary="Integer formulas."),
        htp.Extension("pass", "fold", "htp_toy.passes:Fold"),
        htp.Extension("pass", "expand-squares", "htp_toy.passes:ExpandSquares", provides=("toy.square",)),
        htp.Extension("backend", "stack", "htp_toy.backend:StackBackend", summary="A stack machine."),
        htp.Extension("binding", "stack", "htp_toy.binding:StackBinding"),
    ]
