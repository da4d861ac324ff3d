"""The table of actions, from which the keys, the help, the palette and the token's menu come."""

from dataclasses import dataclass, replace
from enum import StrEnum


class Where(StrEnum):
    """What must have the focus for an action's key to work."""

    ANYWHERE = "Anywhere"
    PROMPT = "Prompt"
    PANE = "Pane"
    REPLY = "Reply"
    TOKEN = "Token"
    SIDEBAR = "Parameters"
    SLIDER = "Slider"
    SET = "Set"
    WHY = "Why"
    DIFF = "Diff"
    CALLS = "Requests"
    TRACE = "Trace"
    SHRINK = "Shrink"
    VERIFY = "Verify"
    LOSS = "Loss"
    LAYERS = "Layers"


OWN_SCREENS = (
    Where.SET,
    Where.WHY,
    Where.DIFF,
    Where.CALLS,
    Where.TRACE,
    Where.SHRINK,
    Where.VERIFY,
    Where.LOSS,
    Where.LAYERS,
)
"""The places that are separate screens, where the panes' keys do not work."""


class Task(StrEnum):
    """The headings of the help screen, in its order."""

    RUN = "Write and run"
    REQUEST = "Debug a request"
    INSPECT = "Inspect a reply"
    CONVERSE = "Edit and branch"
    COMPARE = "Compare and score"
    WHY = "Ask why"
    SHRINK = "Shrink a failure"
    LAYERS = "Look inside a model"
    DIFF = "Measure a quantisation or fine-tune"
    VERIFY = "Verify an export or a server"
    LOSS = "Check a training file"
    SETS = "Run a prompt set"
    CALLS = "Catch a program's calls"
    TRACE = "Debug an agent"
    TUNE = "Set parameters"
    PANES = "Arrange panes"
    KEEP = "Copy, save and export"
    APP = "Get around the app"


@dataclass(frozen=True, slots=True)
class Action:
    """Something that the user can do in the app."""

    id: str
    """The name that configs use, which therefore never changes."""
    keys: str
    """The default keys, with commas between them. Most new actions have none."""
    description: str
    runs: str = ""
    """A "module:function" in `commands`, or a Textual action. The default is named like the id."""
    words: str = ""
    """Other words that find it in the help screen and the palette."""
    menu: str = ""
    """Its line in the token's menu, if it belongs there."""
    check: str = ""
    """A "module:function" in `commands` that raises `UsageError` if the action is unavailable.

    The key runs it before the action, and the menu runs it to dim the line and say why.
    """
    where: Where = Where.ANYWHERE
    task: Task = Task.APP

    @property
    def call(self) -> str:
        """The Textual action that does the work."""
        return f"screen.command('{self.runs}')" if ":" in self.runs else self.runs or self.id


def _group(where: Where, task: Task, *actions: Action) -> list[Action]:
    return [replace(action, where=where, task=task) for action in actions]


_TABLE = (
    *_group(Where.ANYWHERE, Task.RUN,
        Action("run_again", "ctrl+r", "Run the last prompt again",
               words="rerun retry repeat regenerate"),
        Action("editor", "ctrl+g", "Write in $EDITOR", "prompt:editor", "external vim nano emacs"),
        Action("insert_file", "ctrl+t", "Put a file into the prompt", "prompt:insert_file",
               "insert attach load paste")),
    *_group(Where.ANYWHERE, Task.CONVERSE,
        Action("edit", "f9", "Edit an earlier prompt, and run it", "turns:edit",
               "change message rewrite"),
        Action("afresh", "ctrl+l", "Start a new chat", "turns:new_conversation",
               "clear reset conversation")),
    *_group(Where.ANYWHERE, Task.PANES,
        Action("add_pane", "ctrl+n", "Add a pane", words="new open model"),
        Action("loaded_models", "", "Loaded models: see their memory, or unload one",
               "panes:loaded", "ram free")),
    *_group(Where.ANYWHERE, Task.TUNE,
        Action("parameters", "f2", "Parameters, mode, system prompt and prefill",
               words="settings options sidebar sliders temperature sampling seed"),
        Action("more_samplers", "", "More parameters: text bias, DRY, XTC, top-n-sigma",
               words="logit sampling samplers repetition")),
    *_group(Where.ANYWHERE, Task.KEEP,
        Action("presets", "f5", "Use or save a preset or line-up", "history:presets",
               "lineup load"),
        Action("history", "ctrl+o", "History: search, open, rename or delete", "history:browse",
               "sessions past saved load"),
        Action("export", "ctrl+s", "Export this comparison", "history:export",
               "save share file html json csv markdown")),
    *_group(Where.ANYWHERE, Task.COMPARE,
        Action("score", "f6", "Score the typed text: heat map and perplexity", "analysis:score",
               "ppl likelihood logprob evaluate prompt")),
    *_group(Where.ANYWHERE, Task.INSPECT,
        Action("measure", "f8", "Colour by probability, entropy or rank", "analysis:measure",
               "tint heat color logprob")),
    *_group(Where.ANYWHERE, Task.REQUEST,
        Action("open_request", "", "Open a request: a logged body, curl or a log",
               "requests:open_request", "load import replay json jsonl file messages"),
        Action("tools", "", "Tools, tool choice, schema and images", "tools:choose",
               "function calling structured output json response format"),
        Action("attach_image", "", "Attach an image to the prompt", "tools:attach_image",
               "picture photo vision file png")),
    *_group(Where.ANYWHERE, Task.SETS,
        Action("sets", "f10", "Go to the prompt set, or back", "sets:show",
               "eval evaluate dataset grid table benchmark batch"),
        Action("new_set", "", "Run a file of prompts in these panes", "sets:new",
               "eval evaluate new start set dataset csv jsonl xlsx batch"),
        Action("open_suite", "", "Open a suite", "sets:choose_suite", "eval toml run set checks"),
        Action("saved_sets", "", "Open a set from history", "sets:choose",
               "eval saved past runs results resume"),
        Action("rerun_set", "", "Rerun the set with these panes and this prompt", "sets:rerun",
               "eval again"),
        Action("add_to_set", "", "Add this prompt to a set", "sets:add_prompt",
               "eval append row save dataset test case")),
    *_group(Where.ANYWHERE, Task.DIFF,
        Action("saved_diffs", "", "Open a diff from history", "diffs:choose",
               "kl divergence saved past")),
    *_group(Where.ANYWHERE, Task.LOSS,
        Action("loss", "", "Loss: find the bad rows of a training file", "losses:new",
               "fine-tune sft dataset mask train")),
    *_group(Where.ANYWHERE, Task.CALLS,
        Action("requests", "f12", "Go to a program's requests, or back", "calls:show",
               "serve server proxy endpoint api calls agent openai traffic")),
    *_group(Where.ANYWHERE, Task.TRACE,
        Action("trace", "ctrl+f", "Go to an agent's trace, or back", "traces:show",
               "steps breakpoint debugger run recording")),
    *_group(Where.ANYWHERE, Task.APP,
        Action("next_area", "tab", "Go to the next pane or area", "cycle(1)", "focus switch"),
        Action("previous_area", "shift+tab", "Go to the previous pane or area", "cycle(-1)",
               "focus switch"),
        Action("help", "f1", "Show the keys", words="shortcuts bindings"),
        Action("colours", "f3", "Switch token colours on or off",
               words="colors tint highlight toggle"),
        Action("theme", "f4", "Choose a theme", "app.pick_theme",
               "dark light colors colours appearance"),
        Action("palette", "ctrl+p", "Open the command palette", words="menu actions find"),
        Action("quit", "ctrl+q", "Quit", "app.quit", "exit leave close")),

    *_group(Where.PROMPT, Task.RUN,
        Action("run", "enter", "Run in every enabled pane", words="send submit ask generate"),
        Action("new_line", "ctrl+j,shift+enter", "Start a new line",
               words="newline break multiline"),
        Action("select_all", "f7", "Select all of the prompt", words="everything text clear"),
        Action("cancel_all", "escape", "Cancel all panes", words="stop abort interrupt"),
        Action("earlier_prompt", "up", "Recall an earlier prompt", words="previous history"),
        Action("later_prompt", "down", "Recall a later prompt", words="next history")),

    # The token's menu keeps this order, so what acts on the token itself comes first.
    *_group(Where.TOKEN, Task.INSPECT,
        Action("token_menu", "enter", "List what can be done with this token", "menu:show",
               "context actions right click")),
    *_group(Where.REPLY, Task.CONVERSE,
        Action("branch", "b", "Branch: replace this token, and generate from there",
               "analysis:branch", "alternative force what if",
               "Branch from here", "availability:branch"),
        Action("fork", "f", "Fork: let every pane generate from this point", "analysis:fork",
               "alternative force token", "Fork into every pane", "availability:fork")),
    *_group(Where.REPLY, Task.TUNE,
        Action("ban", "B", "Ban this token, and generate without it", "analysis:ban",
               "logit bias forbid block suppress", "Ban this token", "availability:ban")),
    *_group(Where.PANE, Task.WHY,
        Action("why", "question_mark", "Why: which part of the prompt caused this?", "why:explain",
               "attribution explain blame cite source ablation context",
               "Why this token?", "availability:why"),
        Action("why_not", "V", "Why this token, and not an alternative?", "why:explain_choice",
               "versus contrast gap instead", "Why this, and not…", "availability:why_not"),
        Action("shrink", "Z", "Shrink: find the smallest request that still does this",
               "shrinks:of_reply", "minimise reduce cause bisect", "Shrink to the cause",
               "availability:shrink"),
        Action("samples", "A", "Sample many replies, to see how stable the answer is",
               "samples:sample", "answers stability consistency confidence distribution repeat",
               "Sample many replies", "availability:sample")),
    *_group(Where.REPLY, Task.LAYERS,
        Action("layers", "Y", "Layers: see at which layer this token forms", "layers:of_token",
               "logit lens inside hidden state", "Where it forms", "availability:layers"),
        Action("patch", "H", "Patch: find the state that carries this token", "layers:patch_token",
               "activation causal tracing", "Patch from another prompt", "availability:layers")),
    *_group(Where.PANE, Task.LAYERS,
        Action("steer", "G", "Steer: make a control vector, and compare its strengths",
               "layers:steer", "activation direction", "Steer the model", "availability:steer")),
    *_group(Where.REPLY, Task.INSPECT,
        Action("lens", "l", "Sampler lens: see what the sampler keeps and cuts", "analysis:lens",
               "sampling distribution show hide", "Sampler lens", "availability:lens"),
        Action("fold", "t", "Show or fold the reasoning", "", "thinking thought collapse expand",
               "Show or fold the reasoning", "availability:fold"),
        Action("token_left", "left", "Inspect the previous token", "step(-1)",
               "alternatives logprob probability cursor"),
        Action("token_right", "right", "Inspect the next token", "step(1)",
               "alternatives logprob probability cursor"),
        Action("token_up", "up", "Inspect the token above", "climb(-1)", "cursor"),
        Action("token_down", "down", "Inspect the token below", "climb(1)", "cursor"),
        Action("page_up", "pageup", "Scroll up a page", "page(-1)"),
        Action("page_down", "pagedown", "Scroll down a page", "page(1)"),
        Action("first_token", "home", "Inspect the first token", words="top start"),
        Action("follow", "end", "Go to the end and follow the stream", words="bottom tail"),
        Action("next_doubt", "n", "Go to the next unsure token", "doubt(1)",
               "uncertain unlikely surprising"),
        Action("previous_doubt", "N", "Go to the previous unsure token", "doubt(-1)",
               "uncertain unlikely surprising")),
    *_group(Where.PANE, Task.COMPARE,
        Action("cross_score", "s", "Cross-score: recolour this reply by another model",
               "analysis:cross_score", "perplexity ppl",
               "Score with another model", "availability:cross_score"),
        Action("matrix", "M", "Matrix: score every reply under every model", "analysis:matrix",
               "table perplexity ppl"),
        Action("disagreement", "equals_sign", "Find the first token where the replies differ",
               "analysis:disagreement", "compare difference diverge"),
        Action("closeness", "tilde", "Compare the replies by embedding similarity",
               "closeness:show", "meaning cosine semantic"),
        Action("sweep", "S", "Sweep a parameter over several panes", "analysis:sweep",
               "grid range vary temperature seed")),
    *_group(Where.PANE, Task.REQUEST,
        Action("fields", "F", "List the JSON's fields, the least sure first", "turns:fields",
               "confidence values arguments structured", "JSON fields", "availability:fields"),
        Action("prompt_tokens", "P", "See the prompt as the model saw it, in tokens",
               "turns:prompt_tokens", "template tokenizer ids special count context",
               "Prompt as tokens"),
        Action("tool_result", "T", "Give a tool call its result", "tools:give_results",
               "answer function output respond", "Give a tool result", "availability:tool_result"),
        Action("conversation", "E", "Edit the conversation: add, move or mute messages",
               "requests:edit_conversation", "few-shot examples delete reorder role history")),
    *_group(Where.PANE, Task.INSPECT,
        Action("details", "y", "Details: copy as curl, Python or JSON; usage, cost",
               "turns:details", "http request price latency", "Request, usage and cost"),
        Action("markdown", "v", "Switch between tokens and Markdown", "turns:markdown",
               "render raw format", "Show as Markdown"),
        Action("strip", "u", "Show or hide the surprisal strips", "analysis:strip",
               "sparkline graph chart")),
    *_group(Where.REPLY, Task.KEEP,
        Action("copy", "c,ctrl+c", "Copy the selection, or else the reply", "", "clipboard yank",
               "Copy"),
        Action("select_left", "shift+left", "Select to the left", "step(-1, True)", "highlight"),
        Action("select_right", "shift+right", "Select to the right", "step(1, True)", "highlight")),
    *_group(Where.PANE, Task.RUN,
        Action("cancel", "x,escape", "Cancel this pane", words="stop abort interrupt"),
        Action("run_pane", "r", "Rerun this pane", "", "regenerate again retry resample",
               "Rerun", "availability:regenerate"),
        Action("truncate", "C", "Cut the start off a prompt that is too long", "turns:truncate",
               "context overflow fit")),
    *_group(Where.PANE, Task.CONVERSE,
        Action("continue", "g", "Continue a reply that was cut short", "turns:continue_reply",
               "resume more truncated length", "Continue", "availability:continue_reply"),
        Action("adopt", "a", "Adopt this conversation in all panes", "turns:adopt", "sync share",
               "Adopt in every pane", "availability:adopt"),
        Action("edit_reply", "I", "Edit this reply: its text, or a call's arguments",
               "replies:edit", "rewrite change tool", "Edit this reply", "availability:edit_reply"),
        Action("earlier_attempt", "left_square_bracket", "Show the previous attempt or branch",
               "turns:earlier", "version back"),
        Action("later_attempt", "right_square_bracket", "Show the next attempt or branch",
               "turns:later", "version forward"),
        Action("tree", "h", "See the tree of turns and branches", "turns:show_tree")),
    *_group(Where.PANE, Task.TRACE,
        Action("release", "R", "Release this reply to the stopped program", "traces:release",
               "breakpoint continue resume agent")),
    *_group(Where.PANE, Task.DIFF,
        Action("diff", "D", "Diff: other models' KL divergence from this one", "diffs:new",
               "quantisation quantization fine-tune lora checkpoint compare")),
    *_group(Where.PANE, Task.VERIFY,
        Action("verify", "X", "Why do these differ? Verify the other panes against this one",
               "verifications:of_panes", "export gguf ollama template tokenizer worse",
               "Why do these differ?", "availability:verify")),
    *_group(Where.PANE, Task.TUNE,
        Action("tune", "p", "Set parameters for this pane alone", "screen.tune",
               "settings override temperature"),
        Action("get_probabilities", "o", "Change the setting that hides probabilities",
               words="logprobs")),
    *_group(Where.PANE, Task.PANES,
        Action("change_model", "m", "Change this pane's model", words="switch pick provider"),
        Action("label", "L", "Label this pane", "panes:label", "name rename title"),
        Action("placement", "", "Set this pane's device and precision", "panes:placement",
               "dtype gpu cpu cuda bfloat16 float32"),
        Action("enter_key", "k", "Enter an API key for this pane's provider",
               words="credentials login secret"),
        Action("duplicate", "d", "Duplicate this pane", words="clone copy"),
        Action("close", "w", "Close this pane", words="remove delete"),
        Action("reopen", "W", "Reopen the last closed pane", words="undo restore"),
        Action("enable", "e", "Disable or enable this pane", words="mute pause skip"),
        Action("maximise", "z", "Maximise or restore this pane", words="maximize zoom fullscreen"),
        Action("move_back", "less_than_sign", "Move this pane left", "move(-1)", "reorder swap"),
        Action("move_on", "greater_than_sign", "Move this pane right", "move(1)", "reorder swap")),
    *_group(Where.PANE, Task.APP,
        Action("to_prompt", "i,enter", "Go to the prompt", "screen.to_prompt", "focus type input",
               "Go to the prompt"),
        *(Action(f"pane_{n}", str(n), f"Go to pane {n}", f"go({n})", "focus switch jump")
          for n in range(1, 10))),

    *_group(Where.SIDEBAR, Task.TUNE,
        Action("control_up", "up", "Go to the control above", "walk(-1)"),
        Action("control_down", "down", "Go to the control below", "walk(1)"),
        Action("leave_parameters", "escape", "Leave the parameters", "leave", "back")),
    *_group(Where.SIDEBAR, Task.RUN,
        Action("apply", "enter", "Run again with these parameters", words="rerun")),
    *_group(Where.SLIDER, Task.TUNE,
        Action("decrease", "left", "Lower the value", "nudge(-1)", "less"),
        Action("increase", "right", "Raise the value", "nudge(1)", "more"),
        Action("decrease_more", "shift+left", "Lower it by five steps", "nudge(-5)", "less"),
        Action("increase_more", "shift+right", "Raise it by five steps", "nudge(5)"),
        Action("unset", "backspace,delete", "Unset it, or use the value of all panes",
               words="reset default clear")),

    *_group(Where.SET, Task.SETS,
        Action("open_row", "enter", "Open this row in the panes", words="tokens inspect"),
        Action("wrong_rows", "w", "Show only the wrong rows", "sift('wrong')", "filter"),
        Action("unsure_rows", "u", "Show only the unsure rows", "sift('unsure')", "filter"),
        Action("disagreeing_rows", "d", "Show only rows whose answers disagree",
               "sift('disagree')", "filter"),
        Action("failed_rows", "f", "Show only the rows that failed", "sift('failed')", "errors"),
        Action("changed_rows", "c", "Show only the rows that were fixed or broke",
               "sift('changed')", "filter regressions"),
        Action("search_rows", "slash", "Search the rows, or go to one", words="find number"),
        Action("set_summary", "s", "Summary: tests, confusion, calibration, cost",
               words="statistics accuracy latency"),
        Action("vote", "v", "Vote blind on the replies", words="preference win rate arena"),
        Action("shrink_row", "Z,z", "Shrink this wrong row to the cause", "shrinks:of_row",
               "minimise"),
        Action("judge_reply", "j", "Open the judge's reply in the panes", words="grader tokens"),
        Action("mark", "m", "Mark replies, to measure the judge", words="label agreement"),
        Action("edit_set", "r", "Change the set, and run it again", "sets:rerun", "rerun"),
        Action("save_suite", "S", "Save the set as a suite", "sets:save_suite", "write toml"),
        Action("set_loss", "L", "Measure the loss of this set's file", "losses:of_set",
               "training"),
        Action("stop_set", "x,ctrl+c", "Stop the run", words="cancel pause"),
        Action("resume_set", "g", "Resume: run the missing and failed rows", words="retry"),
        Action("other_set", "o", "Open or start another set", "sets:choose", "new history")),

    *_group(Where.WHY, Task.WHY,
        Action("why_left", "left", "Explain the previous token", "step(-1)"),
        Action("why_right", "right", "Explain the next token", "step(1)"),
        Action("why_more_left", "shift+left", "Select more to the left", "step(-1, True)", "span"),
        Action("why_more_right", "shift+right", "Select more to the right", "step(1, True)",
               "span"),
        Action("why_all", "a", "Explain the whole reply"),
        Action("why_versus", "V,v", "Weigh the selection against another text", words="not gap"),
        Action("why_field", "F", "Explain a field of the JSON"),
        Action("stronger_source", "up", "Go to the next stronger source", "rank(-1)"),
        Action("weaker_source", "down", "Go to the next weaker source", "rank(1)"),
        Action("rerun_without", "r,enter", "Rerun without this source, in a new pane",
               words="remove delete"),
        Action("mark_source", "space", "Mark this source, to remove several at once"),
        Action("cut_together", "t", "Remove the marked sources, or find redundant ones",
               words="joint overlap twice"),
        Action("finer", "f", "Measure this group of sources more finely", words="split refine"),
        Action("why_unit", "b", "Split by sentence, word, token or another unit"),
        Action("why_layers", "Y", "Layers: see at which layer the selection forms",
               "layers:of_selection", "logit lens inside hidden state"),
        Action("why_model", "m", "Measure with another model"),
        Action("stop_why", "x,ctrl+c", "Stop measuring", words="cancel"),
        Action("resume_why", "g", "Resume measuring", words="retry")),

    *_group(Where.DIFF, Task.DIFF,
        Action("diff_left", "left", "Go to the previous token", "step(-1)"),
        Action("diff_right", "right", "Go to the next token", "step(1)"),
        Action("diff_up", "up", "Go to the token above", "climb(-1)"),
        Action("diff_down", "down", "Go to the token below", "climb(1)"),
        Action("next_worst", "n", "Go to the next worst token", "rank(1)"),
        Action("previous_worst", "N", "Go back to a worse token", "rank(-1)"),
        Action("diff_model", "m,tab", "Show the next model"),
        Action("open_token", "enter", "Let each model continue from here, in the panes",
               words="branch"),
        Action("diff_summary", "s", "Summary: size and speed against divergence",
               words="plot table"),
        Action("stop_diff", "x,ctrl+c", "Stop the diff", "stop_job", words="cancel")),

    *_group(Where.CALLS, Task.CALLS,
        Action("open_call", "enter", "Open this call in the panes", words="tokens inspect replay"),
        Action("call_trace", "t", "Open the trace that this call is a step of", words="agent"),
        Action("mark_call", "space", "Mark or unmark this call", words="select"),
        Action("mark_calls", "A", "Mark all the listed calls, or none", words="select"),
        Action("calls_to_set", "a", "Add the marked calls to a prompt set", "calls:add_to_set",
               "eval dataset"),
        Action("failed_calls", "f", "Show only the calls that failed", words="errors filter"),
        Action("search_calls", "slash", "Search the calls", words="find"),
        Action("serve", "s", "Start or stop serving the panes' models", words="server port")),

    *_group(Where.TRACE, Task.TRACE,
        Action("open_step", "enter", "Open this step in the panes", "traces:open_step", "tokens"),
        Action("continue_program", "c", "Release the held reply, and continue",
               "traces:continue_program", "resume run"),
        Action("next_step", "n", "Release the held reply, and stop at the next step",
               "traces:next_step"),
        Action("edit_step", "e", "Edit the held reply", "traces:edit", "arguments change"),
        Action("why_step", "question_mark", "Why: what in the prompt caused this step?",
               "traces:why"),
        Action("suspect_step", "s", "Go to the next suspect step",
               words="repeat loop cache schema error"),
        Action("shrink_step", "Z,z", "Shrink this step to the cause", "shrinks:of_step",
               "minimise")),

    *_group(Where.SHRINK, Task.SHRINK,
        Action("open_shrunk", "enter", "Open the smallest request in the panes",
               "shrinks:open_result"),
        Action("copy_shrunk", "y", "Copy the smallest request as curl", "shrinks:copy_result"),
        Action("shrunk_to_set", "a", "Add the smallest request to a prompt set",
               "shrinks:add_to_set", "suite row test"),
        Action("shrink_further", "g", "Resume, or look for a second cause", "shrinks:further"),
        Action("hide_cuts", "h", "Hide or show what is cut"),
        Action("next_kept", "n", "Go to the next part that is kept"),
        Action("stop_shrink", "x,ctrl+c", "Stop, and keep the best so far", "stop_job",
               "cancel")),

    *_group(Where.VERIFY, Task.VERIFY,
        Action("previous_stage", "up", "Go to the stage above", "move(-1)"),
        Action("next_stage", "down", "Go to the stage below", "move(1)"),
        Action("verify_model", "m,tab", "Show the next model"),
        Action("worst_token", "n", "Go to the next worst token", "rank(1)"),
        Action("previous_worst_token", "N", "Go back to a worse token", "rank(-1)"),
        Action("open_probe", "enter", "Run the finding's request on both models, in the panes",
               "verifications:open_probe"),
        Action("stop_verify", "x,ctrl+c", "Stop verifying", "stop_job", "cancel")),

    *_group(Where.LOSS, Task.LOSS,
        Action("worse_row", "up", "Go to the row above", "move(-1)"),
        Action("better_row", "down", "Go to the row below", "move(1)"),
        Action("loss_left", "left", "Go to the previous token", "step(-1)"),
        Action("loss_right", "right", "Go to the next token", "step(1)"),
        Action("worst_loss_token", "n", "Go to the row's next worst token", "rank(1)"),
        Action("previous_worst_loss_token", "N", "Go back to a worse token", "rank(-1)"),
        Action("open_loss_token", "enter", "Let each model continue from here, in the panes",
               "losses:open_token"),
        Action("filter_rows", "f", "Show only the rows with a problem, or that were learnt"),
        Action("mark_row", "space", "Mark or unmark this row", words="select"),
        Action("write_rows", "w", "Copy the clean, filtered or marked rows to a new file",
               words="clean save"),
        Action("loss_model", "m,tab", "Show the next model"),
        Action("tint_change", "c", "Tint the tokens by what was learnt, or by their loss"),
        Action("loss_summary", "s", "Summary: every problem, and what was learnt"),
        Action("stop_loss", "x,ctrl+c", "Stop measuring", "stop_job", "cancel")),

    *_group(Where.LAYERS, Task.LAYERS,
        Action("earlier_layer", "up", "Go to the layer before", "move(-1, 0)"),
        Action("later_layer", "down", "Go to the layer after", "move(1, 0)"),
        Action("layers_left", "left", "Go to the previous token of a map", "move(0, -1)"),
        Action("layers_right", "right", "Go to the next token of a map", "move(0, 1)"),
        Action("layers_view", "tab", "Show the lens, its map or the patches"),
        Action("layers_model", "m", "Show the next model"),
        Action("layers_versus", "V,v", "Follow an alternative beside the token", "layers:versus"),
        Action("layers_patch", "H", "Patch from another prompt or model", "layers:patch"),
        Action("go_on_patched", "enter", "Let the model go on with this patch, in a pane",
               "layers:go_on"),
        Action("stop_layers", "x,ctrl+c", "Stop, and keep what has come", "stop_job",
               "cancel")),
)  # fmt: skip

ACTIONS = {action.id: action for action in _TABLE}
