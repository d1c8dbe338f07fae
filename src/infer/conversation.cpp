#include "infer/conversation.h"

#include "core/log.h"

namespace octavo {

Conversation::Conversation(const Prompter& prompter, const std::optional<std::string>& system) : prompter_(prompter) {
  if (system) chat_.messages.push_back({"system", *system});
  opening_ = std::ssize(chat_.messages);
}

Request Conversation::ask(const std::string& message, int64_t room) {
  for (bool dropped = false;; dropped = true) {
    Chat chat = chat_;
    chat.messages.push_back({"user", message});
    Request request = prompter_.answer(chat);
    if (std::ssize(request.prompt) <= room || std::ssize(chat_.messages) == opening_) return request;
    if (!dropped) warn("the chat has outgrown the model's context, so the model no longer sees its earliest turns");
    chat_.messages.erase(chat_.messages.begin() + opening_, chat_.messages.begin() + opening_ + 2);
  }
}

void Conversation::add(std::string message, std::string answer) {
  chat_.messages.push_back({"user", std::move(message)});
  chat_.messages.push_back({"assistant", std::move(answer)});
}

}  // namespace octavo
