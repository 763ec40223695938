import bdl_pymc as bdl


def test_a_row_of_two_states_gets_one_panel_and_a_longer_row_one_for_each_state():
    net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["low", "middle", "high"]})
    calibration = bdl.checks.calibrate(net, replicates=50, random_seed=1, progressbar=False)
    titles = [ax.get_title() for ax in bdl.plots.plot_calibration(calibration, panels=9).axes]
    assert sorted(title[:3] for title in titles) == ["P(A", "P(B", "P(B", "P(B", "log"]
    assert len(bdl.plots.plot_calibration(calibration, panels=2).axes) == 2
