from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl


def tags_and_text(page):
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text.append
    parser.feed(page)
    return tags, " ".join(text)


def test_the_wilms_report_stands_alone_and_names_the_misfit(wilms_trace, tmp_path):
    bdl.plots.write_report(wilms_trace, tmp_path / "report.html", 200)
    tags, text = tags_and_text((tmp_path / "report.html").read_text())
    sources = [
        attributes[key] for _, attributes in tags for key in ("src", "href") if key in attributes
    ]
    assert len(sources) == 4 and all(source.startswith("data:image/png") for source in sources)
    assert "fails to explain age by relapse" in text and "200 cells cost 200" in text


@pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
@pytest.mark.parametrize("cases", [0, 3])
def test_users_text_stays_text(tmp_path, cases):
    name, state = "<script>alert(1)</script>", r'"><b>$\frac{$'
    net = bdl.BeliefNet({name: [state, "&amp;"], r"$\x$": ["a", "b"]}, {r"$\x$": [name]})
    frame = net.decode(np.array([[-1, 0], [-1, 1], [-1, -1]]), pd.Index(["<i>", "b", "c"]))[:cases]
    bdl.plots.write_report(bdl.fit(net, frame, "exact", random_seed=0), tmp_path / "report.html")
    tags, text = tags_and_text((tmp_path / "report.html").read_text())
    assert not {"script", "b", "i"} & {tag for tag, _ in tags}
    assert f"P({name}={state})" in text


def test_the_cpt_plot_puts_each_mean_beside_its_label(wilms_trace):
    ax, estimates = bdl.plots.plot_cpts(wilms_trace, ["local", "age"]), bdl.summary(wilms_trace)
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert len(labels) == 3 + 2
    assert ax.lines[0].get_xdata() == pytest.approx(estimates.loc[labels, "mean"].to_numpy())
