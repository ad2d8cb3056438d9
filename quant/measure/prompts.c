/* What a model is given to go on from, when it writes its own calibration text. These were written for ggufkit by a
 * language model, and have the project's licence. A third are code, since less leaves code's weights too coarse. The
 * kinds take turns, so that a few chunks have them all. Changing them changes GK_PROMPTS_VERSION. */
#include "quant/measure/writing.h"

// clang-format off
#define OPENING(text) {text, false}
#define QUESTION(text) {text, true}

const gk_prompt gk_prompts[] = {
    OPENING("The town lies on the north bank of the river, 14 km from the coast. It was first recorded in 1086, and by the "
            "end of the 14th century it held a weekly market and two fairs. The railway reached it in 1852.\n\n"
            "== History ==\n"),
    QUESTION("Write a Python function that merges overlapping intervals. Add type hints and tests, and explain how long it takes."),
    OPENING("/* A hash table with open addressing. */\n#include <stdint.h>\n#include <stdlib.h>\n#include <string.h>\n\n"
            "typedef struct {\n    char *key;\n    void *value;\n} entry;\n\nstatic uint64_t hash(const char *text)\n{\n"),
    QUESTION("I have been offered two jobs, one at a large bank and one at a young company of twelve people. How should I "
             "think about the choice?"),
    OPENING("Abstract. We measured the growth of 212 seedlings under four levels of nitrogen over two seasons. Root mass "
            "fell by 18% (p < 0.01) at the highest level, whereas"),
    QUESTION("Explique-moi les causes de la Révolution française, puis résume-les en cinq points."),
    OPENING("import argparse\nimport json\nimport logging\nfrom pathlib import Path\n\nlog = logging.getLogger(__name__)\n\n\n"
            "class ConfigError(Exception):\n    \"\"\"Raised when a configuration file is invalid.\"\"\"\n\n\nclass Loader:\n"),
    QUESTION("You can call these functions:\n[{\"name\": \"get_weather\", \"parameters\": {\"city\": \"string\", \"days\": "
             "\"integer\"}}, {\"name\": \"book_train\", \"parameters\": {\"from\": \"string\", \"to\": \"string\", \"date\": "
             "\"string\"}}]\nAnswer with calls in JSON. Will it rain in Lyon this weekend? Book me a train there from Paris."),
    OPENING("She had not meant to open the letter. It lay on the kitchen table for three days, under the salt, and on the "
            "fourth morning her brother said, \"If you won't read it, I will.\"\n\n"),
    QUESTION("A tank fills in 6 hours through one pipe and in 9 through another, and a leak empties it in 18. How long "
             "does it take with all three open? Show each step."),
    OPENING("import { useEffect, useState } from \"react\";\n\ninterface Order {\n  id: number;\n  customer: string;\n"
            "  total: number;\n}\n\nexport function OrderTable({ url }: { url: string }) {\n"),
    QUESTION("请用通俗的语言解释什么是光合作用，并举两个生活中的例子。"),
    OPENING("The central bank left interest rates unchanged on Thursday, but warned that rising energy prices could delay "
            "a cut until next spring. \"We are not there yet,\" its governor told reporters."),
    QUESTION("This query is slow on a table of 40 million rows. Why, and how do I fix it?\n\n```sql\nSELECT * FROM events "
             "WHERE DATE(created_at) = '2024-03-01' AND lower(email) LIKE '%@example.com' ORDER BY id;\n```"),
    OPENING("Die Stadt liegt am Rand des Schwarzwaldes und hat rund 45.000 Einwohner. Im Mittelalter war sie vor allem"),
    QUESTION("Explain how vaccines train the immune system, first for a child of ten and then for a medical student."),
    OPENING("John Harcourt (12 March 1871 – 4 June 1944) was an English naval officer and explorer. Born in Devon, he joined "
            "the service at fourteen, and in 1902 was given command of"),
    OPENING("use std::collections::HashMap;\nuse std::io::{self, BufRead};\n\n#[derive(Debug, Clone, PartialEq)]\n"
            "enum Token {\n    Number(f64),\n    Name(String),\n    Operator(char),\n}\n\nfn tokenize(line: &str) -> "),
    QUESTION("Escribe un correo formal para pedir una semana de vacaciones, y después tradúcelo al inglés."),
    OPENING("Theorem 2.3. Let $f : [a, b] \\to \\mathbb{R}$ be continuous. Then $f$ is bounded, and attains its bounds.\n\nProof."),
    QUESTION("Write a Bash script that backs up a folder every night, keeps the last seven copies and logs any failure."),
    OPENING("The album was recorded over six weeks in the winter of 1994, and released the following May. Critics were "
            "divided at first, although it reached number 3 in the charts and"),
    QUESTION("日本の四季について、外国から来た友達に紹介する短い文章を書いてください。"),
    OPENING("package server\n\nimport (\n\t\"context\"\n\t\"encoding/json\"\n\t\"net/http\"\n\t\"time\"\n)\n\n"
            "// Handler serves the account endpoints.\ntype Handler struct {\n"),
    QUESTION("Write a short story about a lighthouse keeper who receives a visitor in a storm. Use dialogue."),
    OPENING("7.2 Termination. Either party may terminate this Agreement on thirty (30) days' written notice if the other "
            "party (a) fails to pay any sum when due, or (b)"),
    QUESTION("Объясни, чем отличается процесс от потока в операционной системе, и приведи пример кода."),
    OPENING("public final class RetryPolicy {\n    private static final int MAX_ATTEMPTS = 5;\n    private final Duration delay;\n\n"
            "    /**\n     * Runs the task until it succeeds.\n"),
    OPENING("The storm formed from a tropical wave on 9 September, about 600 miles (970 km) west of the islands. Over the "
            "next two days it strengthened steadily, and"),
    QUESTION("Turn this into JSON with the fields name, date, items and total, and then into a Markdown table: Maria Okafor "
             "bought 3 lamps at $24.50 and a desk at $310 on 5 June."),
    OPENING("# Installation\n\nThe server needs PostgreSQL 15 or later. Copy `config.example.yaml`, and set these values:\n\n```yaml\n"),
    QUESTION("ما هي أهم أسباب تغير المناخ؟ وكيف يمكن للأفراد أن يساعدوا؟"),
    OPENING("Posted 3 hours ago: My sourdough keeps coming out flat, even though the starter doubles overnight. I've tried "
            "two flours already. Any ideas?\n\nReply:"),
    QUESTION("Find the bug, and give a corrected version.\n\n```cpp\nstd::vector<int> v = load();\nfor (auto it = v.begin(); "
             "it != v.end(); ++it)\n    if (*it < 0) v.erase(it);\n```"),
    OPENING("O Brasil é o maior país da América do Sul. A sua economia depende, em grande parte, da"),
    QUESTION("Compare the arguments of utilitarians and of Kant on whether it is ever right to lie."),
    OPENING("In the second half the visitors pressed higher, and equalised in the 67th minute. The result left them fourth "
            "in the table, with 58 points from 34 games. After the match"),
    OPENING("def train(model, loader, epochs=10, lr=3e-4):\n    \"\"\"Train the model, and return its losses.\n\n    Args:\n"),
    QUESTION("भारत के प्रमुख त्योहारों के बारे में बताइए।"),
    OPENING("The species is found in wet forests at 800 to 2,000 metres. Adults are 11 to 14 cm long, and the male differs "
            "from the female in"),
    QUESTION("Plan three days in Lisbon for a family with two small children and a modest budget."),
    OPENING("<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n  <meta charset=\"utf-8\">\n  <title>Contact us</title>\n  <style>\n"),
    QUESTION("한국의 전통 음식 세 가지를 소개하고 만드는 방법을 간단히 설명해 주세요."),
};
// clang-format on

const size_t gk_n_prompts = sizeof gk_prompts / sizeof *gk_prompts;
