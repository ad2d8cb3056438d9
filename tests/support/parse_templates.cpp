// Reads templates from standard input, each ended by a NUL. For each it prints 1 if llama.cpp parses it, and 0 if not.
#include "jinja/lexer.h"
#include "jinja/parser.h"

#include <iostream>

int main()
{
    for (std::string source; std::getline(std::cin, source, '\0');) {
        try {
            jinja::parse_from_tokens(jinja::lexer().tokenize(source));
            std::cout << 1;
        } catch (const std::exception &) {
            std::cout << 0;
        }
    }
}
