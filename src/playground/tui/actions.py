"""The one table of actions. Bindings, hints, the help screen and the palette come from it."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial


class Where(StrEnum):
    ANYWHERE = "Anywhere"
    PROMPT = "Prompt"
    PANE = "Pane"
    REPLY = "Reply"
    SIDEBAR = "Parameters"
    SLIDER = "Slider"
    SET = "Set"
    WHY = "Why"
    DIFF = "Diff"
    CALLS = "Requests"


OWN_SCREENS = (Where.SET, Where.WHY, Where.DIFF, Where.CALLS)
"""The places that are screens apart from the panes."""


class Task(StrEnum):
    """The headings of the help screen, in its order."""

    RUN = "Write and run"
    REQUEST = "Debug a request"
    INSPECT = "Inspect a reply"
    CONVERSE = "Edit and branch"
    COMPARE = "Compare and score"
    WHY = "Ask why"
    DIFF = "Measure a quantisation or fine-tune"
    SETS = "Run a prompt set"
    CALLS = "Catch a program's calls"
    TUNE = "Set parameters"
    PANES = "Arrange panes"
    KEEP = "Copy, save and export"
    APP = "Get around the app"


@dataclass(frozen=True, slots=True)
class Action:
    id: str
    where: Where
    task: Task
    keys: str
    """Empty for an action that is reached through the palette."""
    description: str
    call: str = ""
    """The Textual action, where it is not named like the id."""
    yields: bool = False
    """Whether it gives its key up to the config. A new action must, or it would break one."""
    words: str = ""
    """Other words that find it in the help screen and the palette."""


def _command(
    name: str, where: Where, task: Task, keys: str, description: str, function: str, words: str = ""
) -> Action:
    """Make an action that calls `function`, given as module:name in the package `commands`."""
    call = f"screen.command('{function}')"
    return Action(name, where, task, keys, description, call, yields=True, words=words)


def _on_screen(
    where: Where,
    task: Task,
    name: str,
    keys: str,
    description: str,
    call: str = "",
    words: str = "",
) -> Action:
    return Action(name, where, task, keys, description, call, yields=True, words=words)


_in_set = partial(_on_screen, Where.SET, Task.SETS)
_in_why = partial(_on_screen, Where.WHY, Task.WHY)
_in_diff = partial(_on_screen, Where.DIFF, Task.DIFF)
_in_calls = partial(_on_screen, Where.CALLS, Task.CALLS)


_TABLE = (
    Action("run_again", Where.ANYWHERE, Task.RUN, "ctrl+r", "Run the last prompt again",
           words="rerun retry repeat regenerate"),
    _command("edit", Where.ANYWHERE, Task.CONVERSE, "f9", "Edit an earlier prompt, and run it",
             "turns:edit", words="change message rewrite"),
    _command("afresh", Where.ANYWHERE, Task.CONVERSE, "ctrl+l", "Start a new conversation",
             "turns:new_conversation", words="clear reset chat"),
    Action("add_pane", Where.ANYWHERE, Task.PANES, "ctrl+n", "Add a pane", words="new open model"),
    Action("next_area", Where.ANYWHERE, Task.APP, "tab", "Go to the next pane or area", "cycle(1)",
           words="focus switch"),
    Action("previous_area", Where.ANYWHERE, Task.APP, "shift+tab", "Go to the previous one",
           "cycle(-1)", words="focus switch pane"),
    Action("help", Where.ANYWHERE, Task.APP, "f1", "Show the keys", words="shortcuts bindings"),
    Action("parameters", Where.ANYWHERE, Task.TUNE, "f2",
           "Parameters, mode, system prompt and prefill",
           words="settings options sidebar sliders temperature sampling seed"),
    Action("colours", Where.ANYWHERE, Task.APP, "f3", "Switch token colours on or off",
           words="colors tint highlight toggle"),
    Action("theme", Where.ANYWHERE, Task.APP, "f4", "Choose a theme", "app.pick_theme",
           words="dark light colors colours appearance"),
    _command("presets", Where.ANYWHERE, Task.KEEP, "f5", "Use or save a preset or line-up",
             "history:presets", words="lineup load"),
    _command("score", Where.ANYWHERE, Task.COMPARE, "f6",
             "Score the prompt box: heat map and perplexity", "analysis:score",
             words="ppl likelihood logprob evaluate"),
    _command("measure", Where.ANYWHERE, Task.INSPECT, "f8",
             "Colour by probability, entropy or rank", "analysis:measure",
             words="tint heat color logprob"),
    _command("history", Where.ANYWHERE, Task.KEEP, "ctrl+o",
             "History: search, open, rename or delete", "history:history",
             words="sessions past saved load"),
    _command("export", Where.ANYWHERE, Task.KEEP, "ctrl+s", "Export this comparison",
             "history:export", words="save share file html json csv markdown"),
    _command("editor", Where.ANYWHERE, Task.RUN, "ctrl+g", "Write in $EDITOR", "prompt:editor",
             words="external vim nano emacs"),
    _command("insert_file", Where.ANYWHERE, Task.RUN, "ctrl+t", "Put a file into the prompt",
             "prompt:insert_file", words="insert attach load paste"),
    _command("open_request", Where.ANYWHERE, Task.REQUEST, "",
             "Open a request: a logged body, curl or a log", "requests:open_request",
             words="load import replay json jsonl file messages"),
    _command("tools", Where.ANYWHERE, Task.REQUEST, "", "Tools, tool choice, schema and images",
             "tools:choose", words="function calling structured output json response format"),
    _command("attach_image", Where.ANYWHERE, Task.REQUEST, "", "Attach an image to the prompt",
             "tools:attach_image", words="picture photo vision file png"),
    _command("sets", Where.ANYWHERE, Task.SETS, "f10", "Go to the prompt set, or back",
             "sets:show", words="eval evaluate dataset grid table benchmark batch"),
    _command("new_set", Where.ANYWHERE, Task.SETS, "", "Run a file of prompts in these panes",
             "sets:new", words="eval evaluate new start set dataset csv jsonl xlsx batch"),
    _command("saved_sets", Where.ANYWHERE, Task.SETS, "", "Open a set from history",
             "sets:choose", words="eval saved past runs results resume"),
    _command("rerun_set", Where.ANYWHERE, Task.SETS, "",
             "Rerun the set with these panes and this prompt", "sets:rerun", words="eval again"),
    _command("add_to_set", Where.ANYWHERE, Task.SETS, "", "Add this prompt to a set",
             "sets:add_prompt", words="eval append row save dataset test case"),
    _command("saved_diffs", Where.ANYWHERE, Task.DIFF, "", "Open a diff from history",
             "diffs:choose", words="kl divergence saved past"),
    _command("requests", Where.ANYWHERE, Task.CALLS, "f12", "Go to a program's requests, or back",
             "calls:show", words="serve server proxy endpoint api calls agent openai traffic"),
    _command("loaded_models", Where.ANYWHERE, Task.PANES, "",
             "Loaded models: see their memory, or unload one", "panes:loaded", words="ram free"),
    Action("more_samplers", Where.ANYWHERE, Task.TUNE, "",
           "More parameters: text bias, DRY, XTC, top-n-sigma", yields=True,
           words="logit sampling samplers repetition"),
    Action("palette", Where.ANYWHERE, Task.APP, "ctrl+p", "Open the command palette",
           words="menu actions find"),
    Action("quit", Where.ANYWHERE, Task.APP, "ctrl+q", "Quit", "app.quit",
           words="exit leave close"),

    Action("run", Where.PROMPT, Task.RUN, "enter", "Run in every enabled pane",
           words="send submit ask generate"),
    Action("new_line", Where.PROMPT, Task.RUN, "ctrl+j,shift+enter", "Start a new line",
           words="newline break multiline"),
    Action("select_all", Where.PROMPT, Task.RUN, "f7", "Select all of the prompt", yields=True,
           words="everything text clear"),
    Action("cancel_all", Where.PROMPT, Task.RUN, "escape", "Cancel all panes",
           words="stop abort interrupt"),
    Action("earlier_prompt", Where.PROMPT, Task.RUN, "up", "Bring back an earlier prompt",
           words="recall previous history"),
    Action("later_prompt", Where.PROMPT, Task.RUN, "down", "Go to a later prompt",
           words="recall next history"),

    Action("cancel", Where.PANE, Task.RUN, "x,escape", "Cancel this pane",
           words="stop abort interrupt"),
    Action("run_pane", Where.PANE, Task.RUN, "r", "Regenerate: run this pane again",
           words="rerun retry resample"),
    _command("continue", Where.PANE, Task.CONVERSE, "g", "Continue a reply that was cut short",
             "turns:continue_reply", words="resume more truncated length"),
    _command("truncate", Where.PANE, Task.RUN, "C", "Cut the start off a prompt that is too long",
             "turns:truncate", words="truncate context overflow fit"),
    _command("earlier_attempt", Where.PANE, Task.CONVERSE, "left_square_bracket",
             "Show the previous attempt or branch", "turns:earlier", words="version back"),
    _command("later_attempt", Where.PANE, Task.CONVERSE, "right_square_bracket",
             "Show the next attempt or branch", "turns:later", words="version forward"),
    _command("tree", Where.PANE, Task.CONVERSE, "h", "See the tree of turns and branches",
             "turns:show_tree"),
    _command("adopt", Where.PANE, Task.CONVERSE, "a", "Adopt this conversation in all panes",
             "turns:adopt", words="sync share"),
    _command("markdown", Where.PANE, Task.INSPECT, "v", "Switch between tokens and Markdown",
             "turns:markdown", words="render raw format"),
    _command("details", Where.PANE, Task.INSPECT, "y",
             "Details: copy as curl, Python or JSON; usage, cost", "turns:details",
             words="http request price latency"),
    _command("conversation", Where.PANE, Task.REQUEST, "E",
             "Edit the conversation: add, move or mute messages", "requests:edit_conversation",
             words="few-shot examples delete reorder role history"),
    _command("tool_result", Where.PANE, Task.REQUEST, "T", "Give a tool call its result",
             "tools:give_results", words="answer function output respond"),
    _command("fields", Where.PANE, Task.REQUEST, "F", "Fields of the JSON, the least sure first",
             "tokens:fields", words="confidence values arguments structured"),
    _command("prompt_tokens", Where.PANE, Task.REQUEST, "P",
             "See the prompt as the model saw it, in tokens", "tokens:prompt_tokens",
             words="template tokenizer ids special count context"),
    _command("cross_score", Where.PANE, Task.COMPARE, "s",
             "Cross-score: recolour this reply by another model", "analysis:cross_score",
             words="perplexity ppl"),
    _command("matrix", Where.PANE, Task.COMPARE, "M", "Matrix: score every reply under every model",
             "analysis:matrix", words="table perplexity ppl"),
    _command("disagreement", Where.PANE, Task.COMPARE, "equals_sign",
             "Compare the replies: their first disagreement", "analysis:disagreement",
             words="difference diverge"),
    _command("closeness", Where.PANE, Task.COMPARE, "tilde",
             "Compare the replies: how close in meaning", "closeness:show",
             words="embedding similarity cosine semantic"),
    _command("why", Where.PANE, Task.WHY, "question_mark",
             "Why: which part of the prompt caused this?", "why:explain",
             words="attribution explain blame cite source ablation context"),
    _command("samples", Where.PANE, Task.WHY, "A",
             "Answers: sample this, and see how stable it is", "samples:sample",
             words="stable stability consistency confidence distribution repeat"),
    _command("diff", Where.PANE, Task.DIFF, "D", "Diff: the others' KL divergence from this model",
             "diffs:new", words="quantisation quantization fine-tune lora checkpoint compare"),
    _command("strip", Where.PANE, Task.INSPECT, "u", "Show or hide the surprisal strips",
             "analysis:strip", words="sparkline graph chart"),
    _command("sweep", Where.PANE, Task.COMPARE, "S", "Sweep a parameter over several panes",
             "analysis:sweep", words="grid range vary temperature seed"),
    Action("change_model", Where.PANE, Task.PANES, "m", "Change this pane's model",
           words="switch pick provider"),
    Action("tune", Where.PANE, Task.TUNE, "p", "Set parameters for this pane alone", "screen.tune",
           words="settings override temperature"),
    _command("label", Where.PANE, Task.PANES, "L", "Label this pane", "panes:label",
             words="name rename title"),
    _command("placement", Where.PANE, Task.PANES, "", "Set this pane's device and precision",
             "panes:placement", words="dtype gpu cpu cuda bfloat16 float32"),
    Action("enter_key", Where.PANE, Task.PANES, "k", "Enter a key for this pane's provider",
           words="api credentials login secret"),
    Action("get_probabilities", Where.PANE, Task.TUNE, "o",
           "Set what gives this pane probabilities", words="logprobs"),
    Action("duplicate", Where.PANE, Task.PANES, "d", "Duplicate this pane", words="clone copy"),
    Action("close", Where.PANE, Task.PANES, "w", "Close this pane", words="remove delete"),
    Action("reopen", Where.PANE, Task.PANES, "W", "Reopen the last closed pane", yields=True,
           words="undo restore"),
    Action("enable", Where.PANE, Task.PANES, "e", "Disable or enable this pane",
           words="mute pause skip"),
    Action("maximise", Where.PANE, Task.PANES, "z", "Maximise or restore this pane",
           words="maximize zoom fullscreen"),
    Action("move_back", Where.PANE, Task.PANES, "less_than_sign", "Move this pane back", "move(-1)",
           words="reorder swap left"),
    Action("move_on", Where.PANE, Task.PANES, "greater_than_sign", "Move this pane on", "move(1)",
           words="reorder swap right"),
    Action("to_prompt", Where.PANE, Task.APP, "enter,i", "Go to the prompt", "screen.to_prompt",
           words="focus type input"),
    *(Action(f"pane_{n}", Where.PANE, Task.APP, str(n), f"Go to pane {n}", f"go({n})",
             words="focus switch jump") for n in range(1, 10)),

    Action("token_left", Where.REPLY, Task.INSPECT, "left", "Inspect the previous token",
           "step(-1)", words="alternatives logprob probability cursor"),
    Action("token_right", Where.REPLY, Task.INSPECT, "right", "Inspect the next token", "step(1)",
           words="alternatives logprob probability cursor"),
    Action("token_up", Where.REPLY, Task.INSPECT, "up", "Inspect the token above", "climb(-1)",
           words="cursor"),
    Action("token_down", Where.REPLY, Task.INSPECT, "down", "Inspect the token below", "climb(1)",
           words="cursor"),
    Action("select_left", Where.REPLY, Task.KEEP, "shift+left", "Select to the left",
           "step(-1, True)", words="highlight"),
    Action("select_right", Where.REPLY, Task.KEEP, "shift+right", "Select to the right",
           "step(1, True)", words="highlight"),
    Action("page_up", Where.REPLY, Task.INSPECT, "pageup", "Scroll up a page", "page(-1)"),
    Action("page_down", Where.REPLY, Task.INSPECT, "pagedown", "Scroll down a page", "page(1)"),
    Action("first_token", Where.REPLY, Task.INSPECT, "home", "Inspect the first token",
           words="top start"),
    Action("follow", Where.REPLY, Task.INSPECT, "end", "Go to the end and follow the stream",
           words="bottom tail"),
    Action("next_doubt", Where.REPLY, Task.INSPECT, "n", "Go to the next unsure token", "doubt(1)",
           yields=True, words="uncertain unlikely surprising"),
    Action("previous_doubt", Where.REPLY, Task.INSPECT, "N", "Go to the previous unsure token",
           "doubt(-1)", yields=True, words="uncertain unlikely surprising"),
    _command("branch", Where.REPLY, Task.CONVERSE, "b", "Branch from this token", "analysis:branch",
             words="alternative force replace what if"),
    _command("fork", Where.REPLY, Task.CONVERSE, "f", "Fork from this token into every pane",
             "analysis:fork", words="alternative force"),
    _command("ban", Where.REPLY, Task.TUNE, "B", "Ban this token, and go on without it",
             "analysis:ban", words="logit bias forbid block suppress"),
    _command("lens", Where.REPLY, Task.INSPECT, "l", "Show or hide the sampler lens",
             "analysis:lens", words="sampling distribution"),
    Action("fold", Where.REPLY, Task.INSPECT, "t", "Show or fold the reasoning",
           words="thinking thought collapse expand hide"),
    Action("copy", Where.REPLY, Task.KEEP, "c,ctrl+c", "Copy the selection, or else the reply",
           words="clipboard yank"),

    Action("control_up", Where.SIDEBAR, Task.TUNE, "up", "Go to the control above", "walk(-1)"),
    Action("control_down", Where.SIDEBAR, Task.TUNE, "down", "Go to the control below", "walk(1)"),
    Action("leave_parameters", Where.SIDEBAR, Task.TUNE, "escape", "Leave the parameters", "leave",
           words="back"),
    Action("apply", Where.SIDEBAR, Task.RUN, "enter", "Run again with these parameters",
           words="rerun apply"),

    Action("decrease", Where.SLIDER, Task.TUNE, "left", "Lower the value", "nudge(-1)",
           words="less"),
    Action("increase", Where.SLIDER, Task.TUNE, "right", "Raise the value", "nudge(1)",
           words="more"),
    Action("decrease_more", Where.SLIDER, Task.TUNE, "shift+left", "Lower it by five steps",
           "nudge(-5)", words="less"),
    Action("increase_more", Where.SLIDER, Task.TUNE, "shift+right", "Raise it by five steps",
           "nudge(5)"),
    Action("unset", Where.SLIDER, Task.TUNE, "backspace,delete",
           "Unset it, or follow all panes again", words="reset default clear"),
    _in_set("open_row", "enter", "Open this row in the panes", words="tokens inspect"),
    _in_set("wrong_rows", "w", "Show only the wrong rows", "sift('wrong')", "filter"),
    _in_set("unsure_rows", "u", "Show only the unsure rows", "sift('unsure')", "filter"),
    _in_set("disagreeing_rows", "d", "Show only rows whose answers disagree", "sift('disagree')",
            "filter"),
    _in_set("failed_rows", "f", "Show only the rows that failed", "sift('failed')", "errors"),
    _in_set("changed_rows", "c", "Show only the rows that were fixed or broke", "sift('changed')",
            "filter regressions"),
    _in_set("search_rows", "slash", "Search the rows, or go to one", words="find number"),
    _in_set("set_summary", "s", "Summary: tests, confusion, calibration, cost",
            words="statistics accuracy latency"),
    _in_set("vote", "v", "Vote blind on the replies", words="preference win rate arena"),
    _in_set("edit_set", "r", "Change the set, and run it again", "command('sets:rerun')", "rerun"),
    _in_set("stop_set", "x", "Stop the run", words="cancel pause"),
    _in_set("resume_set", "g", "Go on with what is missing or failed", words="resume retry"),
    _in_set("other_set", "o", "Open or start another set", "command('sets:choose')", "new history"),

    _in_why("why_left", "left", "Explain the previous token", "step(-1)"),
    _in_why("why_right", "right", "Explain the next token", "step(1)"),
    _in_why("why_more_left", "shift+left", "Select more to the left", "step(-1, True)", "span"),
    _in_why("why_more_right", "shift+right", "Select more to the right", "step(1, True)", "span"),
    _in_why("why_all", "a", "Explain the whole reply"),
    _in_why("why_field", "F", "Explain a field of the JSON"),
    _in_why("stronger_source", "up", "Go to the next stronger source", "rank(-1)"),
    _in_why("weaker_source", "down", "Go to the next weaker source", "rank(1)"),
    _in_why("rerun_without", "r,enter", "Rerun without it, in a new pane", words="remove delete"),
    _in_why("mark_source", "space", "Mark this source, to cut several"),
    _in_why("cut_together", "t", "Cut the marked together, or find some that overlap",
            words="joint redundant twice"),
    _in_why("finer", "f", "Measure this group of sources more finely", words="split refine"),
    _in_why("why_unit", "b", "Cut by sentence, line, paragraph or message"),
    _in_why("why_model", "m", "Examine it under another model"),
    _in_why("stop_why", "x", "Stop measuring", words="cancel"),
    _in_why("resume_why", "g", "Go on measuring", words="resume retry"),

    _in_diff("diff_left", "left", "Go to the previous token", "step(-1)"),
    _in_diff("diff_right", "right", "Go to the next token", "step(1)"),
    _in_diff("diff_up", "up", "Go to the token above", "climb(-1)"),
    _in_diff("diff_down", "down", "Go to the token below", "climb(1)"),
    _in_diff("next_worst", "n", "Go to the next worst token", "rank(1)"),
    _in_diff("previous_worst", "N", "Go back to a worse token", "rank(-1)"),
    _in_diff("diff_model", "m,tab", "Show the next model"),
    _in_diff("open_token", "enter", "Let each model go on from here, in the panes", words="branch"),
    _in_diff("diff_summary", "s", "Summary: size and speed against divergence", words="plot table"),
    _in_diff("stop_diff", "x", "Stop the diff", words="cancel"),

    _in_calls("open_call", "enter", "Open this call in the panes", words="tokens inspect replay"),
    _in_calls("mark_call", "space", "Mark this call, to take several", words="select"),
    _in_calls("mark_calls", "A", "Mark all that are listed, or none", words="select"),
    _in_calls("calls_to_set", "a", "Add the marked calls to a prompt set", words="eval dataset"),
    _in_calls("failed_calls", "f", "Show only the calls that failed", words="errors filter"),
    _in_calls("search_calls", "slash", "Search the calls", words="find"),
    _in_calls("serve", "s", "Serve the panes' models, or stop", words="start server port"),
)  # fmt: skip

ACTIONS = {action.id: action for action in _TABLE}
