"""The tokenised prompt, shared by training, evaluation and scoring.

A sequence consists of the prefix text, the images, the point tokens between their markers, and a `Turn`. It is never
truncated. The valid answers form a trie of tokens, and inference needs logits only at its branch points.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from pitqmm.model.answers import Wording
from pitqmm.model.backbones.base import ChatFormat

PADDING_ID = -1


class Turn(NamedTuple):
    """The question and answer tokens that follow the points, and the targets of their last positions."""

    ids: list[int]
    targets: np.ndarray
    """(supervised, choices) ids of the valid next tokens, padded with `PADDING_ID`."""
    weights: np.ndarray
    """(supervised, choices) probabilities of `targets`."""


class AnswerTrie(NamedTuple):
    """A minimal set of continuations of `Prompt.shared_turn_ids` that covers every branch point."""

    paths: np.ndarray
    """(paths, length) token ids."""
    choices: np.ndarray
    """(paths, length, choices) ids of the valid next tokens at each position."""
    answer_mask: np.ndarray
    """(paths x length x choices, answers) values, which are 1 where a choice is part of an answer."""


class Prompt:
    def __init__(self, chat: ChatFormat, template: Wording) -> None:
        self.chat = chat
        self.wording = template
        self.prefix_ids = chat.encode_prefix(f"{template.task} {template.setup}")
        self.caption_prefix_ids = chat.encode_prefix("")
        question_ids = chat.encode_question(template.question)
        self._question_length = len(question_ids)
        self._turns = [(*question_ids, *chat.encode_text(answer), chat.end_token_id) for answer in template.answers]
        self._children: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for turn in self._turns:
            for position in range(self._question_length, len(turn)):
                if turn[position] not in self._children[turn[:position]]:
                    self._children[turn[:position]].append(turn[position])
        self._max_choice_count = max(map(len, self._children.values()))
        self._branch_points = [
            [
                position
                for position in range(self._question_length, len(turn))
                if len(self._children[turn[:position]]) > 1
            ]
            for turn in self._turns
        ]
        """For each answer, the positions at which more than one token is valid."""
        self.shared_turn_ids = list(self._turns[0][: self._branch_points[0][0] - 1])
        """The common prefix of all turns, without its last token, which starts each path of the trie."""
        self.trie = self._flatten_trie()

    def create_answer_turn(self, probabilities: np.ndarray, branch_points_only: bool = False) -> Turn:
        """Create the turn whose targets are the (answers,) `probabilities`. Its text is the most probable answer."""
        turn, branch_points = self._turns[probabilities.argmax()], self._branch_points[probabilities.argmax()]
        positions = range(self._question_length, len(turn))
        if branch_points_only:
            positions = range(branch_points[0], branch_points[-1] + 1)
        weights = np.zeros((len(positions), self._max_choice_count), np.float32)
        for answer_index in np.flatnonzero(probabilities):
            candidate = self._turns[answer_index]
            for row, position in enumerate(positions):
                if candidate[:position] == turn[:position] and (position in branch_points or not branch_points_only):
                    column = self._children[turn[:position]].index(candidate[position])
                    weights[row, column] += probabilities[answer_index]
        weights /= weights.sum(axis=1, keepdims=True).clip(min=1e-12)
        targets = np.array([self._pad_choices(self._children[turn[:position]]) for position in positions])
        return Turn(list(turn[: positions[-1]]), targets, weights)

    def create_caption_turn(self, question: str, caption: str) -> Turn:
        """Create a stage-1 turn, in which every token of `caption` is supervised."""
        caption_ids = self.chat.encode_text(caption)
        targets = np.array([self._pad_choices([token_id]) for token_id in (*caption_ids, self.chat.end_token_id)])
        weights = (targets != PADDING_ID).astype(np.float32)
        return Turn(self.chat.encode_question(question) + caption_ids, targets, weights)

    def _pad_choices(self, ids: list[int]) -> list[int]:
        return ids + [PADDING_ID] * (self._max_choice_count - len(ids))

    def _flatten_trie(self) -> AnswerTrie:
        start = len(self.shared_turn_ids)
        prefixes = [turn[: positions[-1]] for turn, positions in zip(self._turns, self._branch_points, strict=True)]
        internal_nodes = {prefix[:length] for prefix in prefixes for length in range(len(prefix))}
        leaves = [prefix for prefix in dict.fromkeys(prefixes) if prefix not in internal_nodes]
        paths = np.zeros((len(leaves), max(map(len, leaves)) - start), np.int64)
        choices = np.full((*paths.shape, self._max_choice_count), PADDING_ID)
        answer_mask = np.zeros((*choices.shape, len(prefixes)))
        for answer_index, (turn, prefix) in enumerate(zip(self._turns, prefixes, strict=True)):
            row = next(row for row, leaf in enumerate(leaves) if leaf[: len(prefix)] == prefix)
            paths[row, : len(prefix) - start] = prefix[start:]
            for position in self._branch_points[answer_index]:
                children = self._children[turn[:position]]
                choices[row, position - start - 1] = self._pad_choices(children)
                answer_mask[row, position - start - 1, children.index(turn[position]), answer_index] = 1
        return AnswerTrie(paths, choices, answer_mask.reshape(-1, len(prefixes)))
