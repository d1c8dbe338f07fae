#include "translate/abbreviations.h"

#include <string>

#include "text/characters.h"
#include "text/utf8.h"

namespace octavo {
namespace {

// Each word stands between spaces. One in lower case may also start a sentence, with a capital.

constexpr std::string_view kLeading =
    " Mr Mrs Ms Mx Messrs Dr Prof Rev Fr St Mt Gen Col Maj Capt Lt Sgt Adm Gov Sen Rep Pres Hon"
    " e.g i.e cf vs viz approx incl excl esp resp"
    " Hr Hrn Frl Dipl Ing Dipl.-Ing Dr.-Ing Mag bzw bspw ca vgl ggf evtl inkl exkl zzgl sog geb gest ehem lt insb z.B"
    " d.h u.a z.T u.U v.a i.d.R Mme Mmes Mlle MM Mgr Ste p.ex Sra Srta Sres Dra Dña Ud Uds Lic p.ej Sig Dott Avv"
    " dhr mevr drs mr dr prof bijv o.a d.w.z t.ex bl.a f.eks np tzw tzv např"
    " med dent jur phil rer nat theol habil EE FF AA RR JJ Av Avda Profa Sra Exmo Exma Dott.ssa Ing Arch Geom ul im św "
    "inż"
    " mgr doc ing tj kpt pl ул им пр просп пер пл проф акад доц тов св т.е т.к т.н напр см ср вул бул κ κα π.χ δηλ Sn "
    "Doç ";

constexpr std::string_view kBeforeNumber =
    " no nos nr núm pp pág vol ch chap sec sect fig figs tab eq art para ext tel est max min op"
    " Abs Abb Bd Kap Ziff Az Jg Jan Feb Mar Mär Apr Jun Jul Aug Sep Sept Oct Okt Nov Dec Dez Mon Tue Wed Thu Fri Sat"
    " Sun стр рис табл гл ст кв д σελ αρ ";

constexpr std::string_view kMayEnd =
    " etc al Inc Ltd Co Corp Bros Jr Sr Esq Ave Blvd Rd Dept Univ ft lb lbs oz"
    " usw usf Chr Jh Jhd Mio Mrd Tsd Std Min Sek Str Hbf Aufl Hrsg ff allg dt engl franz lat jun sen"
    " Mo Di Mi Sa env av bd Cie ecc enz osv itd atd UU гг вв др руб коп тыс млн млрд ";

constexpr std::string_view kOpeners =
    " A After All Also An And Are As At But Can Did Do Does For He Her Here His How However I If In Is It Its Let Many"
    " My No Not Now On Our Please She So Some That The Their Then There These They This Those Was We What When Where"
    " Which While Who Why Yes You Your"
    " Aber Alle Als Am Auch Auf Bei Bitte Da Danach Dann Das Dem Den Der Deshalb Die Dies Diese Dieser Dieses Doch Dort"
    " Du Ein Eine Er Es Heute Hier Ich Ihr Im Ist Ja Jetzt Man Mein Meine Mit Nach Nein Sein Seine Sie Und Wann Warum"
    " Wenn Wer Wie Wir Wo"
    " Ce Cette Elle Elles Il Ils Je Les Mais Nous Un Une Vous Ella Es Esta Este Las Los Pero Una Yo Io Lei Lui Questo"
    " Ele Ela Eu Uma Dat Een Het Hij Ik Wij Zij Det Han Hon Hun Jag Jeg Vi ";

constexpr std::string_view kOrdinalsWithDot = " bs cs da de et fi fo hr hu is lb lv nb nn no pl sk sl sr tr ";

bool is_in_either_case(std::string_view list, std::string_view word) {
  std::string lowered(word);
  if (lowered.front() >= 'A' && lowered.front() <= 'Z') lowered.front() += 'a' - 'A';
  return is_one_of(word, list) || is_one_of(lowered, list);
}

/// J, U.S or Ph.D, but not example.org.
bool is_initials(std::string_view word) {
  const size_t most_letters = word.find('.') == std::string_view::npos ? 1 : 2;
  size_t letters = 0;
  while (!word.empty()) {
    const char32_t character = take_character(word);
    letters = character == '.' ? 0 : letters + 1;
    if (character != '.' && (!is_letter(character) || is_unspaced(character) || letters > most_letters)) return false;
  }
  return true;
}

}  // namespace

Abbreviation abbreviation_of(std::string_view word) {
  if (word.empty()) return Abbreviation::none;
  if (is_in_either_case(kLeading, word)) return Abbreviation::leading;
  if (is_one_of(word, kMayEnd) || is_initials(word) || word.ends_with("str")) return Abbreviation::may_end;
  return is_in_either_case(kBeforeNumber, word) ? Abbreviation::before_number : Abbreviation::none;
}

bool opens_sentences(std::string_view word) { return is_one_of(word, kOpeners); }

bool writes_ordinals_with_dot(std::string_view language) {
  return is_one_of(language.substr(0, language.find('-')), kOrdinalsWithDot);
}

}  // namespace octavo
