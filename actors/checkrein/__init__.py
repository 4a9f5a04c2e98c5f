from checkrein._vocabulary.conversation import Message, ToolCall

__all__ = ["Message", "ToolCall"]
