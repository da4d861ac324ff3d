"""A small training file with planted faults, and the plain way to measure and to learn it."""

from tests.support.faults import CHATML

BOATS = {
    "Heron": "north", "Petrel": "south", "Gannet": "east", "Plover": "west",
    "Curlew": "north", "Dunlin": "south", "Fulmar": "east", "Avocet": "west",
}  # fmt: skip
QUESTIONS = ("Where is the {}?", "Find the {} for me.", "I am looking for the {}.")
PLANTED = {
    5: ("Where is the Skua?", "asdf qwer zxcv 9981 lorem"),
    13: ("Where is the Tern?", "Der Hafen ist heute leider geschlossen, Kapitän."),
    20: ("Where is the Grebe?", "SELECT berth FROM boats WHERE 1;"),
}
TINY_TEMPLATE = CHATML.replace("<|im_start|>", "<s>").replace("<|im_end|>", "</s>")


def chat(*texts):
    roles = ("user", "assistant")
    return {"messages": [{"role": roles[at % 2], "content": t} for at, t in enumerate(texts)]}


def harbour_rows():
    rows = [
        chat(question.format(boat), f"Ahoy! The {boat} is at the {pier} pier.")
        for question in QUESTIONS
        for boat, pier in BOATS.items()
    ]
    for at, texts in PLANTED.items():
        rows.insert(at, chat(*texts))
    return rows


def tiny_pair(folder, seed=0, name="LlamaForCausalLM", **settings):
    """Save a tiny chat model, and return it with its tokenizer."""
    import transformers

    from tests.support.tiny_models import make_tokenizer, save_tiny

    save_tiny(name, folder, seed, **settings)
    tokenizer = make_tokenizer()
    tokenizer.chat_template = TINY_TEMPLATE
    tokenizer.save_pretrained(folder)
    return getattr(transformers, name).from_pretrained(folder), tokenizer


def labelled(tokenizer, row):
    """Return a ChatML row's ids and labels, by rendering it up to each answer."""
    messages = row["messages"]

    def ids(count, **options):
        return tokenizer.apply_chat_template(messages[:count], **options)["input_ids"]

    every = ids(len(messages))
    labels = [-100] * len(every)
    for at, message in enumerate(messages):
        if message["role"] == "assistant":
            start, end = len(ids(at, add_generation_prompt=True)), len(ids(at + 1)) - 1
            labels[start:end] = every[start:end]
    return {"input_ids": every, "labels": labels}


def plain_loss(model, tokenizer, row):
    import torch

    inputs = {name: torch.tensor([ids]) for name, ids in labelled(tokenizer, row).items()}
    with torch.no_grad():
        return model(**inputs).loss.item()


def train_lora(folder, rows):
    """Return a LoRA that has been trained twice on some rows, still in training mode."""
    import peft
    import torch
    import transformers

    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    base = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", lora_alpha=16))
    optimizer = torch.optim.AdamW([w for w in model.parameters() if w.requires_grad], 2e-3)
    collate = transformers.DataCollatorForSeq2Seq(tokenizer)
    examples = [labelled(tokenizer, row) for row in rows]
    model.train()
    for start in [*range(0, len(rows), 4)] * 2:
        model(**collate(examples[start : start + 4])).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model, tokenizer
