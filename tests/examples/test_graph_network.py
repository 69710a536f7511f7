import re

from examples import graph_network


def test_the_links_give_the_accuracy(capsys, host_backend):
    graph_network.main(["--nodes", "1000", "--steps", "40"])
    alone, linked = map(float, re.findall(r"links: (\S+)", capsys.readouterr().out))
    assert alone < 0.6 and linked > 0.9
