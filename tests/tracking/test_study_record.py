"""How `StudyRecord` selects among the runs that several sweeps have left."""

from dataclasses import replace

from sentiment_search.tracking.study_record import read_study


def test_winning_model_is_the_refit_that_stops_at_the_winners_best_epoch(swept):
    record = read_study(swept.study.name)
    winner, search = record.winner, record.study.search.model_copy(update={"refit": True})
    record = replace(record, study=record.study.model_copy(update={"search": search}))

    def add_refit(record, key, stop_after):
        planned = replace(winner.planned, role="refit", stop_after=stop_after)
        refit = replace(winner, key=key, planned=planned)
        return replace(record, ended_trials={key: refit, **record.ended_trials})

    assert add_refit(record, "longer", winner.best_epoch + 1).winning_model == winner
    record = add_refit(record, "matching", winner.best_epoch)
    assert add_refit(record, "longer", winner.best_epoch + 1).winning_model.key == "matching"
